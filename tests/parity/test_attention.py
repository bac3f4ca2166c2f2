"""Attention and the transformer encoder, against PyTorch."""

import math

import pytest
import torch
from harness import compare
from layer_checks import check_against_source, check_module, format_lua_arguments

F = torch.nn.functional
BATCH, QUERIES, KEYS, WIDTH, HEADS = 3, 4, 5, 8, 2

pytestmark = pytest.mark.filterwarnings("ignore:Support for mismatched", "ignore:enable_nested_tensor")
generator = torch.Generator().manual_seed(2)


def create_normal(*shape):
    return torch.randn(shape, generator=generator)


def create_random_mask(*shape):
    """Never masks the first key, so that every query attends to at least one."""
    mask = create_normal(*shape) > 0.3
    mask[..., 0] = False
    return mask


def create_causal_mask(queries, keys):
    return torch.ones(queries, keys, dtype=torch.bool).triu(1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True},
        {"scale": 0.2},
        {"attn_mask": ~create_random_mask(QUERIES, KEYS)},
        {"attn_mask": ~create_random_mask(BATCH, 1, 1, KEYS)},
        {"attn_mask": create_normal(HEADS, QUERIES, KEYS)},
        {"attn_mask": torch.tensor([[True], [False], [True], [False]]).expand(QUERIES, KEYS)},
        {"attn_mask": torch.tensor([[0], [-math.inf], [1], [0]]).expand(QUERIES, KEYS)},
        {"dropout_p": 1.0},
    ],
)
def test_scaled_dot_product_attention(options):
    masks = {key: value for key, value in options.items() if torch.is_tensor(value)}
    compare(
        f"F.scaled_dot_product_attention(q, k, v, {format_lua_arguments(**options) or '{}'})",
        lambda q, k, v, **masks: F.scaled_dot_product_attention(q, k, v, **(options | masks)),
        q=(BATCH, HEADS, QUERIES, 6),
        k=(BATCH, HEADS, KEYS, 6),
        v=(BATCH, HEADS, KEYS, 3),
        **masks,
    )


def test_grouped_queries():
    compare(
        "F.scaled_dot_product_attention(q, k, v, mask, {enable_gqa = true})",
        "F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)",
        q=(2, 6, QUERIES, 3),
        k=(2, 2, KEYS, 3),
        v=(2, 2, KEYS, 4),
        mask=(6, QUERIES, KEYS),
    )


def create_sequence(layout, length, width):
    return create_normal(
        *{"first": (BATCH, length), "second": (length, BATCH), "none": (length,)}[layout], width
    )


@pytest.mark.parametrize("layout", ["first", "second", "none"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bias": False},
        {"kdim": 3, "vdim": 5},
        {"add_bias_kv": True},
        {"add_zero_attn": True},
        {"add_bias_kv": True, "add_zero_attn": True, "vdim": 5},
    ],
)
@pytest.mark.parametrize("masks", ["none", "bool", "float"])
def test_multihead_attention(layout, options, masks):
    batch = () if layout == "none" else (BATCH,)
    keyword_args = {
        "none": {},
        "bool": {
            "attn_mask": create_random_mask(QUERIES, KEYS),
            "key_padding_mask": create_random_mask(*batch, KEYS),
        },
        "float": {
            "attn_mask": create_normal(math.prod(batch) * HEADS, QUERIES, KEYS),
            "key_padding_mask": create_normal(*batch, KEYS),
            "average_attn_weights": False,
        },
    }[masks]
    operands = [
        create_sequence(layout, QUERIES, WIDTH),
        create_sequence(layout, KEYS, options.get("kdim", WIDTH)),
        create_sequence(layout, KEYS, options.get("vdim", WIDTH)),
    ]
    options = options | {"batch_first": layout == "first"}
    check_module("MultiheadAttention", (WIDTH, HEADS), options, operands, keyword_args)


@pytest.mark.parametrize(
    "keyword_args",
    [
        {},
        {"need_weights": False},
        {"attn_mask": create_causal_mask(KEYS, KEYS), "is_causal": True},
        {"attn_mask": create_causal_mask(KEYS, KEYS), "is_causal": True, "need_weights": False},
        {"attn_mask": create_normal(KEYS, KEYS), "key_padding_mask": create_random_mask(BATCH, KEYS)},
    ],
)
def test_self_attention(keyword_args):
    x = create_normal(KEYS, BATCH, WIDTH)
    check_module("MultiheadAttention", (WIDTH, 4, 0.5), {}, [x, x, x], keyword_args, training=False)


@pytest.mark.parametrize("layout", ["first", "second", "none"])
@pytest.mark.parametrize(
    "options", [{}, {"norm_first": True, "activation": "gelu"}, {"bias": False, "layer_norm_eps": 0.1}]
)
@pytest.mark.parametrize("training", [True, False])
def test_encoder_layer(layout, options, training):
    options = options | {"batch_first": layout == "first", "dropout": 0.0 if training else 0.5}
    padding = create_random_mask(*(() if layout == "none" else (BATCH,)), KEYS)
    keyword_args = (
        {"src_mask": create_causal_mask(KEYS, KEYS), "src_key_padding_mask": padding} if training else {}
    )
    x = create_sequence(layout, KEYS, WIDTH)
    check_module("TransformerEncoderLayer", (WIDTH, HEADS, 12), options, [x], keyword_args, training=training)


def test_encoder():
    nn = torch.nn
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 12, 0.0), 3, nn.LayerNorm(8))
    source = "sh.nn.TransformerEncoder(sh.nn.TransformerEncoderLayer(8, 2, 12, 0), 3, sh.nn.LayerNorm(8))"
    keyword_args = {
        "mask": create_causal_mask(KEYS, KEYS),
        "src_key_padding_mask": create_random_mask(BATCH, KEYS),
    }
    check_against_source(source, encoder, [create_normal(KEYS, BATCH, WIDTH)], keyword_args)
