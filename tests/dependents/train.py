"""Trains the components of EDS-NLP and EDS-PDF on whichever foldedtensor is first on the path.

Usage: python train.py RESULTS.json
"""

import json
import sys
import traceback
from functools import partial
from pathlib import Path

import edsnlp
import edsnlp.pipes as eds
import edspdf
import torch
from edspdf.pipes.classifiers.trainable import TrainableClassifier
from edspdf.pipes.embeddings.box_layout_embedding import BoxLayoutEmbedding
from edspdf.pipes.embeddings.box_transformer import BoxTransformer
from edspdf.pipes.embeddings.embedding_combiner import EmbeddingCombiner
from edspdf.pipes.embeddings.huggingface_embedding import HuggingfaceEmbedding
from edspdf.pipes.embeddings.simple_text_embedding import SimpleTextEmbedding
from edspdf.pipes.embeddings.sub_box_cnn_pooler import SubBoxCNNPooler
from edspdf.structures import Page, PDFDoc, TextBox
from spacy.tokens import Span
from transformers import LayoutLMv2Tokenizer

import foldedtensor

STEPS = 10
TEXTS = [
    "The patient has a severe cough and no fever since last week in the hospital ward. Rest.",
    "No pain here.",
    "Takes acetylsalicylic acid daily \u200b for pain",
    "",
    "Discharged",
]
PAGES = [
    [["General Hospital", "The patient has a severe cough.", "No fever", "1/2"], ["Rest", "2/2"]],
    [["General Hospital, ward 12", "Takes aspirin daily for pain", "1/1"]],
]

Span.set_extension("negated", default=None)
Span.set_extension("cui", default=None)


def library():
    return [foldedtensor.__version__, foldedtensor.__file__]


def train(pipe, loss_of_batch):
    optimizer = torch.optim.Adam(pipe.parameters(), lr=1e-3, eps=1e-4)
    losses, gradients = [], []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of_batch()
        loss.backward()
        losses.append(loss.item())
        gradients.append(torch.nn.utils.clip_grad_norm_(pipe.parameters(), 10).item())
        optimizer.step()
    return {"losses": losses, "gradients": gradients}


def words():
    # The windows are short, so that the first text needs several.
    encoder = eds.transformer(model="sentence-transformers/all-MiniLM-L6-v2", window=12, stride=6)
    # One layer meets the batches as six would.
    del encoder.transformer.encoder.layer[1:]
    return eds.text_cnn(embedding=encoder, kernel_sizes=(3,))


def ner(mode, window):
    return eds.ner_crf(embedding=words(), mode=mode, window=window, target_span_getter="ents")


def question_answering():
    questions = {"A": "Who or what?"}
    return eds.extractive_qa(
        embedding=words(), questions=questions, target_span_getter="ents", span_setter="ents"
    )


def span_classifier():
    spans = eds.span_pooler(embedding=words(), pooling_mode="max")
    return eds.span_classifier(embedding=spans, span_getter="ents", attributes=["_.negated"])


def span_linker(reference_mode, probability_mode):
    return eds.span_linker(
        embedding=eds.span_pooler(embedding=words(), hidden_size=8),
        span_getter="ents",
        context_getter="ents",
        reference_mode=reference_mode,
        probability_mode=probability_mode,
    )


def parser(**options):
    return eds.biaffine_dep_parser(embedding=words(), hidden_size=32, **options)


def note(nlp, text, entities, gold):
    doc = nlp.make_doc(text)
    if entities:
        bounds = [(1, 2, "A"), (4, 6, "B")]
        doc.ents = [Span(doc, *span) for span in bounds if span[1] <= len(doc)]
    for word in doc:
        word.pos_ = "VERB" if word.i % 2 else "NOUN"
    if gold:
        for entity in doc.ents:
            entity._.negated, entity._.cui = entity.label_ == "B", f"C{entity.label_}"
        for word in doc:
            word.head, word.dep_ = doc[max(word.i - 1, 0)], "dep" if word.i else "ROOT"
    return doc


def annotations(doc):
    entities = [[e.start, e.end, e.label_, e._.negated, e._.cui] for e in doc.ents]
    return entities + [[word.head.i, word.dep_] for word in doc if word.dep_]


def annotations_and_library(doc):
    return [{"annotations": annotations(doc), "library": library()}]


def run_nlp(make, finds_entities=False, workers=False):
    nlp = edsnlp.blank("eds")
    nlp.add_pipe(pipe := make(), name="trained")
    # An empty text would add a constant to a CRF's loss, large enough to hide any difference.
    gold = [note(nlp, text, entities=True, gold=True) for text in TEXTS if text]
    nlp.post_init(gold)
    nlp.train(True)
    result = train(pipe, lambda: pipe(pipe.prepare_batch(gold, supervision=True))["loss"])
    nlp.train(False)

    def stream():
        return nlp.pipe([note(nlp, text, not finds_entities, gold=False) for text in TEXTS])

    result["predictions"] = [annotations(doc) for doc in stream()]
    if workers:
        # Batches are collated in one process, and cross to another that runs the model.
        parallel = stream().set_processing(
            backend="multiprocessing",
            batch_size=2,
            num_cpu_workers=1,
            num_gpu_workers=1,
            gpu_worker_devices=["cpu"],
            process_start_method="spawn",
            autocast=False,
        )
        result["workers"] = list(parallel.map(annotations_and_library).flatten())
    return result


def layout(model):
    return BoxLayoutEmbedding(n_positions=16, size=24, x_mode="learned", pipeline=model)


def text(model):
    return SubBoxCNNPooler(SimpleTextEmbedding(size=24), kernel_sizes=(2, 3), pipeline=model)


def combined(mode, model):
    return EmbeddingCombiner(mode=mode, dropout_p=0.1, text=text(model), layout=layout(model))


def box_transformer(model):
    return BoxTransformer(
        combined("sum", model), n_relative_positions=8, init_resweight=0.5, pipeline=model
    )


def pretrained(model):
    name = "microsoft/layoutlm-base-uncased"
    embedding = HuggingfaceEmbedding(
        pipeline=model, model=name, use_image=False, window=8, stride=4, num_hidden_layers=1
    )
    # EDS-PDF passes boxes to the tokenizer. That of version 2 takes them, with the same pieces.
    embedding.tokenizer = LayoutLMv2Tokenizer.from_pretrained(name)
    return embedding


def pdf(pages, gold):
    doc = PDFDoc(content=b"", id=pages[0][0], num_pages=len(pages))
    for number, lines in enumerate(pages):
        doc.pages.append(Page(page_num=number, width=600, height=800, doc=doc))
        for at, line in enumerate(lines):
            label = "footer" if "/" in line else "header" if "Hospital" in line else "body"
            box = {"x0": 0.1, "x1": 0.1 + len(line) / 50, "y0": at / 5, "y1": at / 5 + 0.05}
            doc.content_boxes.append(
                TextBox(
                    **box,
                    text=line,
                    props=[],
                    page_num=number,
                    doc=doc,
                    label=label if gold else None,
                )
            )
    return doc


def run_pdf(make):
    model = edspdf.Pipeline()
    model.add_pipe(pipe := TrainableClassifier(make(model), labels=["body"]), name="trained")
    gold = [pdf(pages, gold=True) for pages in PAGES]
    model.post_init(gold)
    result = train(pipe, lambda: pipe.module_forward(pipe.make_batch(gold, True))["loss"])
    pipe.eval()
    docs = list(model.pipe([pdf(pages, gold=False) for pages in PAGES]))
    # A scanned page has no lines.
    docs.append(model(pdf([["1/1"], []], gold=False)))
    result["predictions"] = [[line.label for line in doc.text_boxes] for doc in docs]
    return result


CASES = {
    "ner-joint": partial(run_nlp, partial(ner, "joint", 5), finds_entities=True, workers=True),
    "ner-independent": partial(run_nlp, partial(ner, "independent", 1), finds_entities=True),
    "ner-marginal": partial(run_nlp, partial(ner, "marginal", 0), finds_entities=True),
    "question-answering": partial(run_nlp, question_answering, finds_entities=True),
    "span-classifier": partial(run_nlp, span_classifier),
    "linker-concepts": partial(run_nlp, partial(span_linker, "concept", "sigmoid")),
    "linker-synonyms": partial(run_nlp, partial(span_linker, "synonym", "softmax")),
    "parser": partial(run_nlp, partial(parser, decoding_mode="greedy")),
    "parser-attrs": partial(run_nlp, partial(parser, use_attrs=["pos_"])),
    "pdf-layout": partial(run_pdf, layout),
    "pdf-text": partial(run_pdf, text),
    "pdf-combined": partial(run_pdf, partial(combined, "cat")),
    "pdf-box-transformer": partial(run_pdf, box_transformer),
    "pdf-pretrained": partial(run_pdf, pretrained),
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    results = {"library": library()}
    for name, run in CASES.items():
        torch.manual_seed(0)
        try:
            results[name] = run()
        except Exception:  # One case's failure must not hide the others.
            results[name] = {"error": traceback.format_exc()}
    Path(sys.argv[1]).write_text(json.dumps(results))
