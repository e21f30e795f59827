from pathlib import Path

import pytest

from mctl.kernels.patch.changes import Change, Patch
from mctl.kernels.patch.merging import ClashError, merged


def both(before, one, other):
    first, second = (Patch(Path("/p"), (Change(Path("/p/k.cu"), before, after),), ()) for after in (one, other))
    (change,) = merged(first, second).changes
    return change.after


@pytest.mark.parametrize(
    ("before", "one", "other", "together"),
    [
        (b"a<1>();\nb<1>();\n", b"a<2>();\nb<1>();\n", b"a<1>();\nb<4>();\n", b"a<2>();\nb<4>();\n"),
        (b"nvcc -DA=1 -DB=1\r\n", b"nvcc -DA=2 -DB=1\r\n", b"nvcc -DA=1 -DB=4\r\n", b"nvcc -DA=2 -DB=4\r\n"),
        (b"x;\ny;\n", b"x;\n#define A 2\ny;\n", b"x;\n#define B 4\ny;\n", b"x;\n#define A 2\n#define B 4\ny;\n"),
        (b"x;\n-\ny;", b"#include <a>\nx;\n-\nz;", b"#include <a>\nx;\n-\ny;", b"#include <a>\nx;\n-\nz;"),
    ],
)
def test_edits_of_different_text_are_all_kept(before, one, other, together):
    assert both(before, one, other) == both(before, other, one) == together


@pytest.mark.parametrize(
    ("before", "one", "other"),
    [
        (b"#define T 16\n", b"#define T 32\n", b"#define T 8\n"),
        (b"a();\nb();\n", b"if (x) {\na();\n}\nb();\n", b"a();\nif (y) {\nb();\n}\n"),
        (b"a()\nb()\n", b"a()\n@cached\nb()\n", b"a()\nX = 1\nb()\n"),
        (None, b"one", b"other"),
    ],
)
def test_edits_whose_order_or_value_is_in_doubt_clash(before, one, other):
    with pytest.raises(ClashError):
        both(before, one, other)


def test_two_guards_round_one_launch_become_a_chain():
    def guarded(*names):
        branches = (b"if (f == %s) {\n    %s_tuned<<<1, 2>>>();\n  } else " % (each, each) for each in names)
        return b"x;\n  " + b"".join(branches) + b"{\n    f<<<1, 1>>>();\n  }\ny;\n"

    before = b"x;\n  f<<<1, 1>>>();\ny;\n"
    assert both(before, both(before, guarded(b"a"), guarded(b"b")), guarded(b"c")) == guarded(b"a", b"b", b"c")
