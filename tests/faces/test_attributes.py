import pytest

from raymorph.errors import UserError
from raymorph.faces.attributes import Attributes

SUBJECTS = [f"frll/{number:03d}" for number in range(1, 13)]


def read_attributes(tmp_path, text, note=print):
    (tmp_path / "info.csv").write_bytes(text.encode())
    return Attributes(tmp_path / "info.csv", SUBJECTS, note)


@pytest.mark.parametrize(
    "text",
    [
        "face_id,face_age,face_gender\n001,24,female\n002,NA,male\n003,30,\n",
        "\ufeffOur people;;\r\n;;\r\nGender;Subject;Age\r\nFemale;frll/001;24,0\r\n\r\nMALE ;002;\r\n;003;30\r\n",
        "id\tsubject_id\tgender\tage\n7\t001\tfemale\t24\n8\t002\tmale\n9\t003\t#DIV/0!\t3e1\n",
    ],
)
def test_a_table_is_read_as_people_save_it(tmp_path, text):
    table = read_attributes(tmp_path, text)
    assert table.values("gender") == {"frll/001": "female", "frll/002": "male"}
    assert table.values("AGE") == {"frll/001": "24", "frll/003": "30"}
    assert table.subjects_with("gender = Female") == {"frll/001"}


def test_many_numbers_become_quartiles(tmp_path):
    table = read_attributes(tmp_path, "subject,age\n" + "".join(f"{n:03d},{19 + n}\n" for n in range(1, 13)))
    assert list(table.values("age").values()) == ["20-22"] * 3 + ["23-25"] * 3 + ["26-28"] * 3 + ["29-31"] * 3


def test_an_unknown_subject_is_named_with_its_line(tmp_path):
    notes = []
    assert read_attributes(tmp_path, "subject,x\n001,a\n099,b\n", notes.append).values("x") == {"frll/001": "a"}
    assert 'line 3: no subject "099"' in notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("001,female\n", "needs a header"),
        ("subject,gender\n010,male\n1,female\n", 'line 3: no subject "1", but there is "001"'),
        ("subject,gender\n001,female\n001,male\n", 'line 3: "001" is on line 2 too'),
        ("subject,gender\nbob,male\n", 'line 2: no subject "bob"'),
        ("subject,gender\n001,fe,male\n", "line 2: more cells than headings"),
        ("subject,sex\n001,female\n", 'no column "gender"; there are: sex'),
        ("subject,true_gender,guessed_gender\n001,f,m\n", 'several columns that fit "gender"'),
        ("subject,gender\n001,male\n", 'nobody has gender "female"'),
    ],
)
def test_a_faulty_table_or_condition_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_attributes(tmp_path, text).subjects_with("gender=female")


@pytest.mark.parametrize(
    "values",
    [
        ["20200101", "20200102", "20200109", "20200131"],
        ["1.0000001", "1.0000002"],
        ["12345678901234567890", "12345678901234567891"],
    ],
)
def test_numbers_that_differ_are_groups_that_differ(tmp_path, values):
    rows = "".join(f"00{number},{value}\n" for number, value in enumerate(values, 1))
    table = read_attributes(tmp_path, "subject,session\n" + rows)
    assert list(table.values("session").values()) == values
    assert table.subjects_with(f"session={values[1]}") == {"frll/002"}


def test_a_comma_that_may_mark_thousands_is_refused(tmp_path):
    with pytest.raises(UserError, match='line 2: "1,200" can be read two ways'):
        read_attributes(tmp_path, "subject;days\n001;1,200\n002;900\n").values("days")


@pytest.mark.parametrize("written", ["Zo\u00eb", "Zoe\u0308"])
@pytest.mark.parametrize("stored", [["c/Zo\u00eb"], ["c/Zoe\u0308"], ["c/Zo\u00eb", "c/Zoe\u0308", "c/Zo\u00eb "]])
def test_a_subject_is_found_in_whatever_form_it_is_stored(tmp_path, written, stored):
    (tmp_path / "info.csv").write_bytes(f"subject,gender\n{written},f\nNan,m\n".encode())
    table = Attributes(tmp_path / "info.csv", [*stored, "c/Nan"], print)
    assert table.values("gender") == dict.fromkeys(stored, "f") | {"c/Nan": "m"}


def test_a_pandas_index_is_no_attribute(tmp_path):
    assert list(read_attributes(tmp_path, "Unnamed: 0,subject,gender\n0,001,f\n1,002,m\n").names) == ["gender"]
