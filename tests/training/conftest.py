import pytest

TINY_RECIPE = """
working_size = 128
steps = 60
batch = 4
patch = 32
validate_every = 20
precision = "float32"
network = { widths = [8, 12] }
"""


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text(TINY_RECIPE)
    return path
