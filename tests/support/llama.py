"""A real llama.cpp server with a small real model. The first use downloads the model and converts it."""

import json
import os
import struct
from contextlib import contextmanager
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

from tests.support.outside import answers, free_port, program, skip_unless_in_ci, started

CACHE = Path.home() / ".cache" / "swarmgate-tests"
DISTILGPT2 = "distilgpt2"  # In place of a size of SmolLM2. It follows no instructions, and its context is 1,024 tokens.
_PLAIN_CHAT = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant:"


@contextmanager
def llama_server(size="135M", slots=4, threads=2, options=(), alias=None):
    """Gives the base URL."""
    server, port = program("llama-server"), free_port()
    alias = alias or (size if size == DISTILGPT2 else f"smol-{size}")
    command = [server, "-m", model_file(size), "--alias", alias, "--host", "127.0.0.1", "--port", port]
    with started(
        [*command, "-t", threads, "-np", slots, "-c", 8192, "--offline", *options],
        answers(f"http://127.0.0.1:{port}/health"),
    ):
        yield f"http://127.0.0.1:{port}/v1"


def model_file(size):
    if size == DISTILGPT2:
        return _converted("distilbert/distilgpt2", CACHE / "distilgpt2.gguf", _convert_gpt2)
    return _converted(f"HuggingFaceTB/SmolLM2-{size}-Instruct", CACHE / f"smollm2-{size}.gguf", _convert)


def _converted(repository, path, convert):
    if not path.exists():
        try:
            folder = snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"])
        except Exception as error:
            skip_unless_in_ci(f"the model hub did not give {repository}: {error}")
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        convert(Path(folder), partial)
        partial.replace(path)
    return path


def _convert(folder, path):
    config, tokenizer, chat = (
        json.loads((folder / f"{name}.json").read_bytes()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(path, "llama")
    _describe(writer, config)
    _add_tokenizer(writer, config, tokenizer, chat["chat_template"], "smollm")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in _tensors(folder / "model.safetensors"):
        if count := heads.get(name.split(".")[-2]):  # llama.cpp interleaves the two halves of each rotary head
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        _add_tensor(writer, names.get_name(name, try_suffixes=(".weight",)), tensor)
    _write(writer)


def _convert_gpt2(folder, path):
    config, tokenizer = (json.loads((folder / f"{name}.json").read_bytes()) for name in ("config", "tokenizer"))
    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_ctx"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    _add_tokenizer(writer, config, tokenizer, _PLAIN_CHAT, "gpt-2")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for name, tensor in _tensors(folder / "model.safetensors"):
        if name.endswith((".attn.bias", ".attn.masked_bias")):  # These are masks, which llama.cpp makes itself.
            continue
        if ".h." in name:  # GPT-2 keeps the matrices of its layers transposed.
            tensor = np.ascontiguousarray(tensor.T)
        _add_tensor(writer, names.get_name(name, try_suffixes=(".weight", ".bias")), tensor)
    _write(writer)


def _add_tensor(writer, name, tensor):
    quantized = gguf.GGMLQuantizationType.Q8_0
    if tensor.ndim == 1:
        writer.add_tensor(name, tensor)
    else:
        writer.add_tensor(name, gguf.quants.quantize(tensor, quantized), raw_dtype=quantized)


def _write(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def _add_tokenizer(writer, config, tokenizer, template, splitter):
    ids, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types([gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(ids))])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)


def _tensors(path):
    raw = path.read_bytes()
    start = 8 + struct.unpack("<Q", raw[:8])[0]
    for name, entry in json.loads(raw[8:start]).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            data = raw[start + begin : start + end]
            if entry["dtype"] == "BF16":
                data = (np.frombuffer(data, "<u2").astype("<u4") << 16).tobytes()
            yield name, np.frombuffer(data, "<f4").reshape(entry["shape"])
