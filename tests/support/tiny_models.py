"""Tiny ONNX sentence models, in which a token's vector is looked up in a table. It needs no protobuf library."""

import json

import numpy as np

WORDS = ["[UNK]", "review", "code", "bug", "translate", "french", "text", "weather", "rain", "pizza", "query"]
FLOAT, INT32, INT64 = 1, 6, 7


def write_model(folder, dimensions=64, *, seed=0, common=0.0, inputs=("attention_mask",), **options):
    """`common` is how large a part all the vectors share. Returns the section `embedder` that names the model."""
    table = np.random.default_rng(seed).normal(size=(len(WORDS), dimensions)) + common
    table[0] = common  # An unknown word has no meaning of its own.
    onnx = folder / options.get("file", "onnx/model.onnx")
    onnx.parent.mkdir(parents=True, exist_ok=True)
    onnx.write_bytes(_model(table, inputs, options.get("id_type", INT64), options.get("pools", False)))
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return {"folder": str(folder)}


def _model(table, inputs, id_type, pools):
    nodes = [_message((1, "table"), (1, "input_ids"), (2, "tokens"), (4, "Gather"))]
    output = _value("tokens", FLOAT, 3)
    if pools:
        axes = _message((1, "axes"), (8, 1), (20, 7))
        keepdims = _message((1, "keepdims"), (3, 0), (20, 2))
        nodes.append(_message((1, "tokens"), (2, "sentence_embedding"), (4, "ReduceMean"), (5, axes), (5, keepdims)))
        output = _value("sentence_embedding", FLOAT, 2)
    weights = _message(
        *((1, size) for size in table.shape), (2, FLOAT), (8, "table"), (9, table.astype("<f4").tobytes())
    )
    declared = [(11, _value(name, id_type, 2)) for name in ("input_ids", *inputs)]
    graph = _message(*((1, node) for node in nodes), (2, "tiny"), (5, weights), *declared, (12, output))
    return _message((1, 8), (7, graph), (8, _message((2, 13))))


def _value(name, element_type, rank):
    shape = _message(*((1, b"") for _ in range(rank)))
    return _message((1, name), (2, _message((1, _message((1, element_type), (2, shape))))))


def _message(*fields):
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += _varint(number << 3) + _varint(value)
        else:
            content = value.encode() if isinstance(value, str) else value
            encoded += _varint(number << 3 | 2) + _varint(len(content)) + content
    return encoded


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
