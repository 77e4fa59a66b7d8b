from ccm_gpu.data.images.discovery import find_images


def test_folders_give_their_images_in_order_and_named_files_always_come(tmp_path, write_dicom, picture):
    images = ["a/1.2.840.5", "a/B.JPG", "a/deep/c.tiff", "b.png", "broken.dcm"]
    strays = [".DS_Store", "._b.png", "Thumbs.db", "notes.txt", "a/README", "__MACOSX/b.png", ".trash/d.png"]
    for name in images + strays:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    write_dicom(tmp_path / images[0], picture)
    write_dicom(tmp_path / "DICOMDIR", picture)
    found = find_images([tmp_path / "missing", tmp_path, tmp_path / "notes.txt"], {})
    assert list(found) == [tmp_path / name for name in ["missing", *images, "notes.txt"]]


def test_links_are_followed_but_not_in_circles(tmp_path):
    for name in ("data/a", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "x.png").touch()
    links = {
        "data/a/up": "data",
        "data/top": ".",
        "data/b": "elsewhere",
        "elsewhere/back": "data",
        "data/me": "data/me",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert list(find_images([tmp_path / "data"], {})) == [tmp_path / "data/a/x.png", tmp_path / "data/b/x.png"]


def test_a_folder_is_listed_only_when_it_is_reached(tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "a.png").touch()
    found = find_images([tmp_path], {})
    assert next(found).name == "a.png"
    (tmp_path / "b/late.png").touch()
    assert next(found).name == "late.png"
