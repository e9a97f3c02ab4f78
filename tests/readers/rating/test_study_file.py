import pytest

from petveil.errors import PetveilError
from petveil.readers.rating.study import read_study

IMAGES = '[[images]]\npath = "a.png"\n[[images]]\npath = "b.png"\n'


def test_defaults_are_the_published_protocol(tmp_path):
    (tmp_path / "s.toml").write_bytes(("\ufeffreaders = 2\n" + IMAGES).replace("\n", "\r\n").encode())
    study = read_study(tmp_path / "s.toml")
    assert (study.scale.low, study.scale.high, study.scale.low_label) == (1, 9, "Extremely similar")
    assert study.readers == ("reader1", "reader2")
    assert study.questions == ["overall"]


def test_patterns_start_from_the_study_file_and_ids_follow_paths(tmp_path):
    for name in ("x/2.png", "x/1.png", "x/._1.png", "x/deep/3.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "s.toml").write_text(
        'readers = 1\nimages = [{path = "x/**/*.png"}, {path = "ct.nii.gz", slice = 0}, {path = "ct.nii", id = "z"}]'
    )
    assert [image.id for image in read_study(tmp_path / "s.toml").images] == ["x/1", "x/2", "x/deep/3", "ct:0", "z"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "readers: missing"),
        ("readers = 0", "1 to 500 readers"),
        ("readers = 2\nwindwo = 400", "windwo: no such setting"),
        ("readers = 2\nwindow = nan", "window: Input should be a finite number"),
        ("readers = 2\nformat = 2", "format"),
        ("readers = [", "not valid TOML"),
        ('readers = ["Ana", "ana "]', "reader 'ana' is given 2 times"),
        ('readers = ["Ana", "Ana."]', "reader 'ana' is given 2 times"),
        ("readers =\xa02", "no-break space"),
        ('readers = 2\ntitle = "C:\\Users"', "write Windows paths with /"),
        pytest.param("readers = " + "[" * 2000, "not valid TOML", id="deep"),
        ("readers = 2\n[scale]\nlow = 5\nhigh = 5", "low must be below high"),
        ("readers = 2\n[scale]\nhigh = 100", "scale.high: Input should be less than or equal to 10"),
        ('readers = 2\n[[attributes]]\nname = "Seconds"', "attributes #1.name: must be in lower-case"),
        ('readers = 2\n[[attributes]]\nname = "seconds"', "cannot be named 'seconds'"),
        ('readers = 2\n[[attributes]]\nname = "site"', "cannot be named 'site'"),
        ('readers = 2\n[[images]]\npath = "mean.png"', "would read as a summary row"),
        ("readers = 2\n[pairs]\nreaders_per_pair = 3", "more than the 2 readers"),
        ('readers = 2\n[pairs]\nonly = [["a", "c"]]', "'c', which is not the id"),
        ('readers = 2\n[pairs]\nonly = [["a", "a"]]', "with itself"),
        ('readers = 2\n[pairs]\nonly = [["a", "b"]]\nsample = 1', "give one of them"),
        ('readers = 2\n[[images]]\npath = "a.jpg"', "image id 'a' is given 2 times"),
        ('readers = 2\n[[images]]\npath = "*.jpg"', "no file matches *.jpg"),
        ('readers = 2\n[[images]]\npath = "scans\\new.png"', "write paths with /"),
        ('readers = 2\n[[images]]\npath = "c.nii"\nslice = -1', "images #1.slice"),
        ('readers = 2\n[[examples]]\nscore = 10\nimages = ["a", "b"]', "off the scale"),
        ('readers = 2\n[[examples]]\nscore = 1\nimages = ["a", "c"]', "'c', which is no image's id"),
        ('readers = 2\n[audit]\nfolder = "x"', "must be guide_only"),
    ],
)
def test_a_fault_names_the_file_and_the_cause(tmp_path, text, cause):
    (tmp_path / "s.toml").write_text(f"{text}\n{IMAGES}")
    with pytest.raises(PetveilError, match=r"s\.toml") as error:
        read_study(tmp_path / "s.toml")
    assert cause in str(error.value)
