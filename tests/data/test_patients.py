import pytest

from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.data.datasets.listing import Selection
from ccm_gpu.data.datasets.patients import real_patients
from ccm_gpu.errors import UserError


def patients_of(folder, text, **selection):
    (folder / "labels.csv").write_text(text)
    return load_dataset(folder / "labels.csv", Selection(**selection)).patients


@pytest.mark.parametrize(
    "name", ["patient", "Patient ID", "patientid", "PatientID", "subject_id", "Patient-No.", "MRN", "anon_patient_id"]
)
def test_the_usual_names_of_the_column(tmp_path, name):
    text = f"Patient Age,path,label,{name}\n9,a.png,x,P1\n9,b.png,y,p1\n9,c.png,y,P2\n9,d.png,y,\n"
    assert patients_of(tmp_path, text).ids == ["p1", "p1", "p2", None]


def test_a_table_falls_back_on_its_files_headers_and_then_on_studies(tmp_path, write_dicom, picture):
    for name, patient, study in [("a", "H1", "1"), ("b", "H1", "2"), ("c", "H2", "3"), ("d", "", "3"), ("e", "", "4")]:
        write_dicom(tmp_path / name, picture, PatientID=patient, StudyInstanceUID=study, AccessionNumber=f"n{study}")
    plain = "path,label\n" + "".join(f"{name},x\n" for name in "abcde")
    assert patients_of(tmp_path, plain).ids == ["h1", "h1", "h2", "h2", "study 4"]
    assert patients_of(tmp_path, plain, patient="AccessionNumber").ids == ["n1", "n2", "n3", "n3", "n4"]
    with_gaps = patients_of(tmp_path, "path,label,patient\na,x,ann\nb,x,\nc,x,unknown\n")
    assert (with_gaps.ids, with_gaps.scheme) == (["ann", "ann", "h2"], None)
    with pytest.raises(UserError, match="no column 'who'"):
        patients_of(tmp_path, plain, patient="who")


def test_a_pattern_is_sought_in_the_listed_path_before_the_whole_one(tmp_path):
    (folder := tmp_path / "2024").mkdir()
    text = "path,label\np\\007_1.png,x\np\\007_2.png,x\np\\008_1.png,y\nq.png,y\n"
    assert patients_of(folder, text, patient_pattern=r"p/(\d+)_").ids == ["7", "7", "8", None]
    assert patients_of(folder, text.replace("q.", "9."), patient_pattern=r"(\d+)").ids == ["7", "7", "8", "9"]


@pytest.mark.parametrize("word", ["ANONYMOUS", "Anonymized", "anon", "UNKNOWN", "N/A", "nan", "-", "?", "No ID"])
def test_words_that_name_nobody(word):
    assert real_patients([word, word, "anon17", "0"], [""] * 4) == [None, None, "anon17", "0"]


@pytest.mark.parametrize(
    ("suspect", "n_images", "has_studies", "is_real"),
    [
        ("12345", 40, True, False),
        ("12345", 12, True, True),  # a patient in intensive care
        ("12345", 40, False, True),  # it may be one long visit, and parting a patient is the worse mistake
        ("000000", 40, False, False),
        ("-1", 40, False, False),
        ("0", 4, False, True),
    ],
)
def test_an_id_on_many_studies_is_a_placeholder(suspect, n_images, has_studies, is_real):
    ids = [suspect] * n_images + [f"p{n // 2}" for n in range(80)]
    found = real_patients(ids, [str(n) * has_studies for n in range(len(ids))])
    assert (found[0] is not None) == is_real and found[n_images:] == ids[n_images:]


def test_a_patient_numbered_0_is_as_real_as_the_others():
    ids = [str(n // 25) for n in range(200)]
    assert real_patients(ids, [""] * 200) == ids


def test_a_source_with_gaps_leaves_the_rest_to_the_next(tmp_path, write_dicom, picture):
    text = "path,label,patient,subject_id\np1_a.png,x,,s1\nb.png,x,,s1\nc.png,y,,s2\nd.png,y,,s2\n"
    assert patients_of(tmp_path, text, patient_pattern=r"p(\d)_").ids == ["1", "1", "s2", "s2"]
    for name, patient, other in [("a", "H1", "X"), ("b", "H1", ""), ("c", "H2", ""), ("d", "H2", "")]:
        write_dicom(tmp_path / "d" / name, picture, Modality="CR", PatientID=patient, OtherPatientIDs=other)
    found = load_dataset(tmp_path / "d", Selection(["Modality"], patient="OtherPatientIDs")).patients
    assert found.ids == ["x", "x", "h2", "h2"] and found.scheme is None


def test_patients_who_all_have_many_studies_are_real():
    ids = [f"p{n % 5}" for n in range(150)]
    assert real_patients(ids, [*map(str, range(150))]) == ids


def test_a_placeholder_may_lie_in_several_folds_and_is_never_quoted(tmp_path):
    (tmp_path / "t.csv").write_text("path,label,patient,fold\na.png,x,SECRET,0\nb.png,y,SECRET,1\n")
    dataset = load_dataset(tmp_path / "t.csv")
    assert dataset.patients.ids == [None, None] and "no grouping" in str(dataset.notes)
    assert "SECRET" not in str(dataset.notes)
