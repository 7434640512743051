"""The reader of pages notices when a page is wrong."""

import pytest

from tests.support.pages import SECONDS, Reader, is_as_shown

PAGE = """
```yaml
# note.txt
port: 4747
```

```console
$ export GREETING=hello
$ echo $GREETING \\
    && tail -1 note.txt
hello
port: 4747
$ echo 2
3
```
"""


@pytest.mark.parametrize(
    ("output", "fits"),
    [
        ("a 12.5 s   4\nend", True),
        ("a 1.0 s 4\nmore\nlines\nend\n", True),
        ("a 1.0 s 5\nend", False),
        ("a 1.0 s 4\nend\nmore", False),
        ("b 1.0 s 4\nend", False),
    ],
)
def test_only_padding_dots_and_the_named_figures_may_differ(output, fits):
    assert is_as_shown(output, "a 1.0 s 4\n...\nend\n", [SECONDS]) is fits


def test_a_wrong_output_and_a_command_that_is_left_out_both_fail(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(PAGE)
    with Reader(page, tmp_path, ports=[4747]) as reader:
        assert reader.run("echo") == f"hello\nport: {reader.swapped('4747')}\n"
        with pytest.raises(AssertionError, match="But the reader gets:\n2"):
            reader.run("echo 2")
    with pytest.raises(AssertionError, match=r"stops before.*echo 2"), Reader(page, tmp_path, ports=[]) as reader:
        reader.run("echo")
