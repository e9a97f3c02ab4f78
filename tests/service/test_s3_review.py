import petveil
from petveil.review.desk import Desk
from petveil.review.layers import View
from petveil.storage.cohort.scans import id_of
from petveil.storage.files import locate
from petveil.storage.release.folder import OutputFolder
from tests.review.folders import BY, save_knee


def test_a_release_is_decided_on_and_signed_on_s3(bucket, here, tmp_path):
    save_knee(tmp_path / "ct.nii")
    (bucket / "in/p1/ct.nii").write_bytes((tmp_path / "ct.nii").read_bytes())
    (table := bucket / "table.csv").write_bytes(b"patient,age\np1,95\n")
    petveil.deface(bucket / "in", out := bucket / "out", table=table, columns=["age"])
    desk, knee = Desk(locate(out)), id_of("p1/ct.nii")
    petveil.decide(out, "p1/ct.nii", "release", **BY)
    assert len(desk.describe(knee)["history"]) == 1
    petveil.apply(out)
    assert desk.describe(knee)["state"] == "by_decision"
    view = View(OutputFolder(desk.out, desk.store), desk.case(knee), is_whole=True)
    assert view.before() == view.after()
    assert petveil.sign(out, by="Custodian")["void"] is None and petveil.verify(out) == []
    assert (out / "cohort/clinical.csv").read_bytes().endswith(b",90+\r\n")
    petveil.forget(out, "p1")
    assert not list(out.glob("decisions/*")) and petveil.verify(out)[0].startswith("signature void")
