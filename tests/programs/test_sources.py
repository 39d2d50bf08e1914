"""Which files a program's command names."""

from lrexp.programs.sources import Sources


def test_a_script_a_module_a_file_and_a_folder_are_named(tmp_path):
    for name in ("project/train.py", "project/other.py", "data/rows", "config.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    as_module = Sources(
        ["python", "-m", "project.train", "--data=data/", "-c", "./config.yaml", "x"], tmp_path
    )
    assert sorted(as_module.named) == ["config.yaml", "data/", "project/train.py"]
    assert sorted(as_module.digests) == ["config.yaml", "data", "project/other.py", "project/train.py"]
    as_script = Sources(["python", "project/train.py"], tmp_path)
    assert sorted(as_script.digests) == ["project/other.py", "project/train.py"]
