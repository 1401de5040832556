"""Imports OLMo 2 1B Instruct into Ollama, whose own importer lacks this architecture."""

import json
import math
from contextlib import closing

import gguf
import numpy as np
import ollama
from gguf.utility import SafetensorsLocal

from structured_router.bootstrap.cache import (
    create_scratch_directory,
    lock_cache,
    resolve_cache_directory,
)
from structured_router.bootstrap.download import WEIGHTS_FILENAME, download_model_files
from structured_router.bootstrap.smollm import IMPORT_TIMEOUT_SECONDS
from structured_router.termination import unwind_on_termination

MODEL_NAME = "olmo2:1b"
REPOSITORY = "allenai/OLMo-2-0425-1B-Instruct"
REVISION = "48d788eca847d4d7548f375ad03d3c9312f6139e"
FILENAMES = ("config.json", "tokenizer.json", WEIGHTS_FILENAME)
# Both the BOS and the EOS token. The template writes the BOS token, so the tokenizer adds none.
END_OF_TEXT = "<|endoftext|>"
CHAT_TEMPLATE = (
    "<|endoftext|>{{ range .Messages }}"
    '{{ if eq .Role "assistant" }}<|assistant|>\n{{ .Content }}<|endoftext|>\n'
    '{{ else if ne .Role "tool" }}<|{{ .Role }}|>\n{{ .Content }}\n'
    "{{ end }}{{ end }}<|assistant|>\n"
)
# The role markers are ordinary text to the tokenizer, so they do not end a reply by themselves.
STOP_SEQUENCES = ("<|user|>",)


def ensure_olmo(host):
    """Return the model's name, importing it if missing. Raises `ModelNotServed`."""
    cache_directory = resolve_cache_directory(None)
    with (
        ollama.Client(host, timeout=IMPORT_TIMEOUT_SECONDS, trust_env=False) as client,
        unwind_on_termination(),
        lock_cache(cache_directory, notify=print),
    ):
        if all(entry.model != MODEL_NAME for entry in client.list().models):
            with create_scratch_directory(cache_directory) as directory:
                import_olmo(client, directory)
    return MODEL_NAME


def import_olmo(client, directory):
    print(f"Downloading {REPOSITORY} (about 3000 MB) into {directory}.")
    download_model_files(REPOSITORY, FILENAMES, revision=REVISION, output_directory=directory)
    print(f"Converting the weights for {MODEL_NAME} to q8_0.")
    gguf_path = directory / "model.gguf"
    convert_to_gguf(directory, gguf_path)
    (directory / WEIGHTS_FILENAME).unlink()
    files = {gguf_path.name: client.create_blob(gguf_path)}
    parameters = {"stop": STOP_SEQUENCES}
    client.create(MODEL_NAME, files=files, template=CHAT_TEMPLATE, parameters=parameters)


def convert_to_gguf(input_directory, output_path):
    config = json.loads((input_directory / "config.json").read_bytes())
    tokenizer = json.loads((input_directory / "tokenizer.json").read_bytes())
    with closing(gguf.GGUFWriter(output_path, "olmo2")) as writer:
        add_hyperparameters(writer, config)
        add_tokenizer(writer, tokenizer, config["vocab_size"])
        write_tensors(writer, input_directory / WEIGHTS_FILENAME, config["num_hidden_layers"])


def add_hyperparameters(writer, config):
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    for key, add_value in {
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "max_position_embeddings": writer.add_context_length,
        "num_attention_heads": writer.add_head_count,
        "num_hidden_layers": writer.add_block_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
    }.items():
        add_value(config[key])


def add_tokenizer(writer, tokenizer, vocabulary_size):
    added_tokens = tokenizer["added_tokens"]
    id_by_token = tokenizer["model"]["vocab"] | {
        each["content"]: each["id"] for each in added_tokens
    }
    tokens = sorted(id_by_token, key=id_by_token.get)
    token_types = [gguf.TokenType.NORMAL] * len(tokens)
    for each in added_tokens:
        token_types[each["id"]] = gguf.TokenType["CONTROL" if each["special"] else "USER_DEFINED"]
    # The embedding matrix has more rows than the tokenizer has tokens.
    unused_tokens = [f"[PAD{index}]" for index in range(len(tokens), vocabulary_size)]
    writer.add_token_list(tokens + unused_tokens)
    writer.add_token_types(token_types + [gguf.TokenType.UNUSED] * len(unused_tokens))
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_bos_token_id(id_by_token[END_OF_TEXT])
    writer.add_eos_token_id(id_by_token[END_OF_TEXT])
    writer.add_add_bos_token(False)


def write_tensors(writer, weights_path, layer_count):
    """Write the file's header, then its tensors one at a time, to limit memory use."""
    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.OLMO2, layer_count)
    with SafetensorsLocal(weights_path) as tensors:
        for name, tensor in tensors.items():
            output_type = select_output_type(tensor)
            byte_shape = gguf.quant_shape_to_byte_shape(tensor.shape, output_type)
            gguf_name = name_map.get_name(name, try_suffixes=[".weight"])
            byte_count = math.prod(byte_shape)
            writer.add_tensor_info(gguf_name, byte_shape, np.uint8, byte_count, output_type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor in tensors.values():
            values = gguf.dequantize(
                tensor.mmap_bytes().reshape(*tensor.shape[:-1], -1),
                gguf.GGMLQuantizationType[tensor.dtype],
            )
            writer.write_tensor_data(gguf.quantize(values, select_output_type(tensor)))


def select_output_type(tensor):
    """llama.cpp requires the normalization vectors in F32."""
    return gguf.GGMLQuantizationType["Q8_0" if len(tensor.shape) > 1 else "F32"]
