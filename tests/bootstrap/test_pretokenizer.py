import gguf
import numpy as np

from structured_router.bootstrap.pretokenizer import copy_with_pretokenizer


def test_copy_changes_only_the_pretokenizer_and_prints_nothing(tmp_path, capfd):
    weights = gguf.quantize(
        np.arange(64, dtype="f4").reshape(2, 32), gguf.GGMLQuantizationType.Q8_0
    )
    writer = gguf.GGUFWriter(tmp_path / "in.gguf", "llama")
    writer.add_tokenizer_pre("default")
    writer.add_token_list(["{", '":'])
    writer.add_tensor("weights", weights, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    copy_with_pretokenizer(tmp_path / "in.gguf", tmp_path / "out.gguf", name="smollm")

    result = gguf.GGUFReader(tmp_path / "out.gguf")
    assert result.fields["tokenizer.ggml.pre"].contents() == "smollm"
    assert result.fields["tokenizer.ggml.tokens"].contents() == ["{", '":']
    assert np.array_equal(result.tensors[0].data, weights)
    assert capfd.readouterr() == ("", "")
