"""Tiny models with random weights, for any model type of transformers, and a tokenizer for them."""

import inspect
from contextlib import contextmanager

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

VOCABULARY, WINDOW = 128, 24
SIZES = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input entity_vocab_size",
    32: """hidden_size d_model n_embd dim emb_dim embedding_size embedding_dim input_embedding_size
        output_embedding_size word_embed_proj_dim d_embed pooler_hidden_size true_hidden_size
        intra_bottleneck_size lru_width attention_hidden_size""",
    48: """intermediate_size d_ff n_inner hidden_dim ffn_dim encoder_ffn_dim decoder_ffn_dim d_inner
        moe_intermediate_size shared_expert_intermediate_size ffn_hidden_size dff
        intermediate_size_mlp shared_intermediate_size expert_ffn_hidden_size""",
    4: """num_experts num_local_experts n_routed_experts moe_num_experts mamba_n_heads
        mamba_num_heads linear_num_key_heads linear_num_value_heads""",
    2: """num_attention_heads n_head n_heads num_heads num_key_value_heads encoder_attention_heads
        decoder_attention_heads attention_heads num_experts_per_tok moe_k moe_topk""",
    1: "n_group topk_group mamba_n_groups n_groups first_k_dense_replace",
    16: """head_dim d_kv d_head kv_channels v_head_dim kv_lora_rank q_lora_rank mamba_d_head
        mamba_head_dim linear_key_head_dim linear_value_head_dim mamba_chunk_size chunk_size
        hidden_size_per_layer_input global_head_dim""",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_d_state state_size ssm_state_size",
    # Wider than a probe, so that only longer sequences show what becomes of a local window.
    WINDOW: """sliding_window local_attention attention_window attention_chunk_size window_size
        attention_window_size sliding_window_size index_topk floor_scale keep_window_size""",
}
# What some types need beside those sizes.
NEEDS = {
    "esm": {"vocab_size": VOCABULARY, "pad_token_id": 1, "mask_token_id": 4},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "xmod": {"default_language": "en_XX"},
    "kimi_linear": {"linear_head_dim": 16, "linear_num_heads": 2},
    "falcon_h1": {"mamba_d_ssm": 64},
    "bamba": {"attn_layer_indices": [1, 3]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1},
}
LAYERS = "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers"


def _options(config, layers, changes):
    defaults = config.to_dict()
    takes = inspect.signature(type(config).__init__).parameters
    wanted = {name: size for size, names in SIZES.items() for name in names.split()}
    wanted |= dict.fromkeys(LAYERS.split(), layers) | changes
    options = {
        name: size
        for name, size in wanted.items()
        if name in takes
        and (type(defaults.get(name)) is int or name in ("num_key_value_heads", *changes))
    }
    for name, value in defaults.items():
        if name.endswith("token_id") and type(value) is int and value >= VOCABULARY:
            options[name] = 1 if "pad" in name else 2
    for name in config.sub_configs:
        if isinstance(inner := getattr(config, name, None), transformers.PreTrainedConfig):
            own = _options(inner, layers, changes)
            options[name] = own | ({"model_type": inner.model_type} if inner.model_type else {})
    return options


def build(model_type, auto=transformers.AutoModel, **options):
    """A model in evaluation mode, or None if these sizes give none that runs."""
    kind = transformers.CONFIG_MAPPING[model_type]
    # Hybrid models need some layers to have each of their kinds, and each has its own rules.
    attempts = (
        (4, {}),
        (6, {"head_dim": 8}),
        (4, {"num_heads": 4}),
        (12, {}),
        (4, {"dim": 32, "head_dim": 16}),
    )
    for layers, changes in attempts:
        try:
            config = kind(**_options(kind(), layers, changes) | NEEDS.get(model_type, {}))
            with torch.device("meta"):
                if auto.from_config(config, **options).num_parameters() > 20_000_000:
                    continue
            torch.manual_seed(0)
            model = auto.from_config(config, **{"dtype": torch.float32} | options).eval()
            with torch.no_grad():
                model(input_ids=torch.arange(20, 29)[None])
        except Exception:
            continue
        return model
    return None


def pretend_to_train(model):
    """Weights that start small, or at 0, can hide that sequences mix."""
    torch.manual_seed(1)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight += 0.05 * torch.randn_like(weight)
    return model


def tokenizer():
    """Its words are "a", "b" and the numbers from 7, which are their own ids."""
    words = [
        "[UNK]",
        "[PAD]",
        "[SEP]",
        "[CLS]",
        "[MASK]",
        "a",
        "b",
        *map(str, range(7, VOCABULARY)),
    ]
    backend = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 3))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, cls_token="[CLS]", sep_token="[SEP]", pad_token="[PAD]"
    )


@contextmanager
def coarse_products():
    torch.set_float32_matmul_precision("high")
    try:
        yield
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
