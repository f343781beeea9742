import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._dynamo.testing import CompileCounterWithBackend

from foldedtensor import Batch, TextEncoder, export
from foldedtensor import as_folded_tensor as F

from .. import reference as ref
from ..methods.test_windows import cut
from . import tiny

NAMES = ("doc", "token")
IDS = st.integers(7, 99)


@pytest.fixture(scope="module")
def bert():
    return tiny.pretend_to_train(tiny.build("bert"))


def by_hand(model, row, size, step, question=None):
    """The state of each token, and the mean state of the class token."""
    before = [3] if question is None else [3, *question, 2]
    room, states = size - len(before) - 1, []
    parts = cut(list(range(len(row))), room, step or room - room // 4)
    for part in parts:
        ids = torch.tensor([[*before, *[row[at] for at in part], 2]])
        types = (torch.arange(ids.shape[1]) >= len(before)).long() * (question is not None)
        states.append(model(ids, token_type_ids=types[None]).last_hidden_state[0])
    found = [states[0][:0]]
    for at in range(len(row)):
        best = max(range(len(parts)), key=lambda n: min(at - parts[n][0], parts[n][-1] - at))
        found.append(states[best][None, len(before) + at - parts[best][0]])
    return torch.cat(found), torch.stack([state[0] for state in states]).mean(0)


@given(case=ref.cases(least_depth=2, leaves=IDS), data=st.data())
def test_it_matches_the_model_on_each_window(bert, case, data):
    dim, step = data.draw(st.integers(0, case.depth - 2)), data.draw(st.none() | st.integers(1, 2))
    rows = [ref.items([item], case.depth - 1 - dim) for item in ref.items(case.nested, dim)]
    questions, folded = [None] * len(rows), None
    if data.draw(st.booleans()):
        nested = ref.map_items(lambda _: data.draw(st.lists(IDS, max_size=3)), case.nested, dim)
        questions, folded = (
            ref.items(nested, dim),
            F(nested, full_names=(*case.names[: dim + 1], "asked")),
        )
    tokenizer = tiny.tokenizer()
    tokenizer.model_input_names = ["input_ids", "token_type_ids", "attention_mask"]
    ids = case.tensor(torch.int32, pad=-100)
    encoder = TextEncoder(bert, tokenizer, size=8, step=step)
    hidden, classes = encoder(ids, case.names[dim], folded, class_tokens=True)
    assert hidden.lengths is ids.lengths and classes.shape[:-1] == ids.pool(dim).shape
    expected = [by_hand(bert, row, 8, step, q) for row, q in zip(rows, questions, strict=True)]
    if rows:
        states, means = zip(*expected, strict=True)
        torch.testing.assert_close(hidden.refold(-1).as_tensor(), torch.cat(states))
        torch.testing.assert_close(classes.refold(-1).as_tensor(), torch.stack(means))


class Reader(torch.nn.Module):
    def __init__(self, model, step):
        super().__init__()
        self.encoder = TextEncoder(model, tiny.tokenizer(), size=9, step=step)

    def forward(self, batch):
        hidden, classes = self.encoder(batch["ids"], "doc", batch["asked"], class_tokens=True)
        return hidden.refold(-1), classes


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < "2.13", reason="its attention needs a known batch size")
@pytest.mark.parametrize("step", [None, 2])
def test_a_full_graph_cuts_the_same_windows(bert, step):
    def batch_of(*lengths):
        ids = F([list(range(10, 10 + length)) for length in lengths], full_names=NAMES)
        return Batch(
            ids=ids, asked=F([[9] * (n % 4) for n in lengths], full_names=("doc", "asked"))
        )

    torch.compiler.reset()
    model = Reader(bert, step).eval()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(batch_of(3, 20)), model(batch_of(3, 20)))
    program = export(model, batch_of(3, 2)).module()
    for batch in (batch_of(*range(24)), batch_of(0), batch_of(1)):
        expected = [result.as_tensor() for result in model(batch)]
        torch.testing.assert_close(program(batch.to_tensors()), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("name", "calls"), [("bert", 1), ("convbert", 2), ("nystromformer", 2)])
def test_an_encoder_that_padding_would_change_gets_equal_lengths(name, calls, dtype):
    encoder = TextEncoder(tiny.build(name).to(dtype), tiny.tokenizer())
    ids, seen = F([[9], [8, 7], [9]]), []
    with tiny.coarse_products():
        encoder(ids, 0)
    encoder.model.register_forward_hook(lambda *_: seen.append(1))
    encoder(ids, 0)
    assert len(seen) == calls


def test_the_default_size_is_what_the_model_takes():
    encoder = TextEncoder(tiny.build("roberta"), tiny.tokenizer())
    assert encoder.size == encoder.model.config.max_position_embeddings - 2
    assert encoder(F([[9] * 600]), 0).shape == (1, 600, 32)


@pytest.mark.parametrize(
    "wrapper", ["checkpointing", "autocast", pytest.param("compile", marks=pytest.mark.slow)]
)
def test_training_under(wrapper):
    torch.compiler.reset()
    model = tiny.build("bert").train()
    for module in model.modules():
        module.p = 0
    encoder = TextEncoder(model, tiny.tokenizer())
    ids = F([[9] * 200, [], [8, 7], [10]], full_names=NAMES)

    def gradient(run):
        model.zero_grad()
        with torch.autocast(
            "cpu", torch.bfloat16, enabled=wrapper == "autocast" and run is not plain
        ):
            loss = run(ids, "doc").pool("doc")[:, 0].sum()
        loss.backward()
        return model.embeddings.LayerNorm.weight.grad.clone()

    plain, counter = TextEncoder(model, tiny.tokenizer()), CompileCounterWithBackend("aot_eager")
    expected = gradient(plain)
    if wrapper == "checkpointing":
        model.gradient_checkpointing_enable()
    found = gradient(torch.compile(encoder, backend=counter) if wrapper == "compile" else encoder)
    tolerance = 0.05 if wrapper == "autocast" else 1e-4
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)
    assert model.training and (counter.op_count > 50) == (wrapper == "compile")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e(torch.ones(1, 2).long(), 0), "must be a FoldedTensor"),
        (lambda e: e(F([[1.5]]), 0), "must hold integers"),
        (lambda e: e(F([[[9, 9]]], full_names=NAMES), 0), "one id for each leaf"),
        (lambda e: e(F([[3, 9, 2], [3, 2]]), 0), "add_special_tokens=False"),
        (lambda e: [e(F([[9]]), 0, F([ids])) for ids in ([9], [3, 2])], "add_special_tokens=False"),
        (lambda e: TextEncoder(e.model, tiny.tokenizer(), size=600), "positions for only 512"),
        (lambda e: e(F([[9], [8]]), 0, F([[9]])), "question needs one sequence for each item"),
        (lambda e: e(F([[9], [8]]), 0, F([[9], [9] * 5])), r"no room .* in x\[1\]"),
    ],
)
def test_wrong_calls(bert, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(TextEncoder(bert, tiny.tokenizer(), size=8))
