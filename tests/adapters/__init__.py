import pytest

# The cases are no test module, so pytest would not explain their failed assertions.
pytest.register_assert_rewrite("tests.adapters.model_contract")
