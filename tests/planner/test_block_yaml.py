import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from lakemill_planner.review import block_yaml

TRICKY = st.sampled_from(["no", "1.5", "1_0", "2024-01-02", "null", "a: b", "a #b", "a\n---\n  b \n\nc", "1.0.0", ""])
SCALARS = st.booleans() | st.integers() | st.text() | st.text("a1 \n:#-,.'\"\t") | TRICKY


def mappings(values):
    return st.dictionaries(st.sampled_from(["a", "b"]), values | st.lists(values, min_size=1, max_size=2), min_size=1)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(mappings(st.recursive(SCALARS, mappings, max_leaves=4)))
def test_a_document_reads_back_as_it_was(document):
    assert repr(yaml.safe_load(block_yaml.dump(document))) == repr(document)
