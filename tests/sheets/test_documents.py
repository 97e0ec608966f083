from dataclasses import dataclass

import pytest

from raymorph.errors import UserError
from raymorph.scores.thresholds import read_thresholds
from raymorph.validation import build_settings, read_yaml

ALIASES = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 10))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [{f'*a{n - 1}, ' * 9}]}}\n" for n in range(1, 10))
FAULTS = {
    "a section twice": (
        "generate:\n  blend: 0.3\ngenerate:\n  batch: 4\n",
        'line 3, column 1: "generate" is on line 1',
    ),
    "two spellings": ("learning_rate: 1\nLearning-Rate: 2\n", 'line 2, column 1: "Learning-Rate" is on line 1'),
    "a date": ("train:\n  name: 2024-13-01\n", "line 2, column 9: YAML takes 2024-13-01 for a date; put it in quotes"),
    "a loop": ("generate: &a\n  x: *a\n", "line 1, column 11: .* one holds itself"),
    "aliases": (ALIASES, "over 10,000 values"),
    "merges": (MERGES, "over 10,000 values"),
    "depth": ("a: " + "[" * 30 + "]" * 30, "nested over 20 deep"),
    "depth beyond the parser": ("- " * 5000, "nested over 20 deep"),
    "size": ("a: 1\n" + "#" * 100_000, "over 100,000 characters"),
    "a long number": ("a: " + "1" * 5000, "line 1, column 4: this cannot be read as int"),
    "a wrong tag": ("a: !!bool maybe", "line 1, column 4: this cannot be read as bool"),
    "a wrong escape": ('a: "\\UFFFFFFFF"', "not valid YAML"),
    "a list as a name": ("[a]: 1", "line 1, column 1: a name must be plain text"),
    "a tab": ("train:\n\tsteps: 1", "line 2, column 1: this is not valid YAML"),
}


def read(tmp_path, text):
    (tmp_path / "settings.yaml").write_text(text)
    return read_yaml(tmp_path / "settings.yaml")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_yaml_file_is_refused_in_one_line(tmp_path, fault):
    text, message = FAULTS[fault]
    with pytest.raises(UserError, match=message) as error:
        read(tmp_path, text)
    assert "\n" not in str(error.value)


def test_aliases_and_merges_within_the_limits_are_read(tmp_path):
    text = "train: &both {Batch-Size: 4, seed: 1}\nvqgan: {<<: *both, Seed: 2, name: '2024-01-01'}\n"
    assert read(tmp_path, text) == {
        "train": {"batch_size": 4, "seed": 1},
        "vqgan": {"batch_size": 4, "seed": 2, "name": "2024-01-01"},
    }


def test_the_type_of_a_setting_decides_what_010_and_no_mean(tmp_path):
    @dataclass
    class Settings:
        seed: int
        name: str
        deployed: bool

    assert build_settings(Settings, read(tmp_path, "seed: 010\nname: no\ndeployed: no"), "") == Settings(
        10, "no", False
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"A": ' + "[" * 30 + "]" * 30 + "}", "nested over 20 deep"),
        ("[" * 50_000 + "]" * 50_000, "nested over 20 deep"),
        (" " * 100_001, "over 100,000 characters"),
        ('{"A": [1e999, true]}', '"A" has'),
        ('{"A": [1, true], "a": [1, true]}', 'twice, as "A" and "a"'),
    ],
    ids=range(5),
)
def test_a_faulty_json_file_is_refused(tmp_path, text, message):
    (tmp_path / "limits.json").write_text(text)
    with pytest.raises(UserError, match=message):
        read_thresholds(tmp_path / "limits.json")
