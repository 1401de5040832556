"""Correct the pre-tokenizer in a GGUF file's metadata."""

from contextlib import closing
from pathlib import Path


def copy_with_pretokenizer(source: Path, target: Path, *, name: str) -> None:
    """Copy a GGUF file, changing only `tokenizer.ggml.pre`."""
    from gguf import GGUFReader, GGUFWriter, Keys

    # gguf's `copy_with_new_metadata` always writes a progress bar to stderr, so it is not used.
    reader = GGUFReader(source)
    architecture = reader.fields[Keys.General.ARCHITECTURE].contents()
    # The writer generates the `GGUF.` header fields and the architecture itself.
    excluded_keys = (Keys.General.ARCHITECTURE, Keys.Tokenizer.PRE)
    with closing(GGUFWriter(target, architecture, endianess=reader.endianess)) as writer:
        for key, field in reader.fields.items():
            if key in excluded_keys or key.startswith("GGUF."):
                continue
            element_type = field.types[-1] if len(field.types) > 1 else None
            writer.add_key_value(key, field.contents(), field.types[0], sub_type=element_type)
        writer.add_tokenizer_pre(name)
        for tensor in reader.tensors:
            data = tensor.data
            writer.add_tensor_info(
                tensor.name, data.shape, data.dtype, data.nbytes, tensor.tensor_type
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor in reader.tensors:
            writer.write_tensor_data(tensor.data, tensor_endianess=reader.endianess)
