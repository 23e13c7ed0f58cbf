from collections.abc import Iterator

from dgbench_plugins.datasets.tables.base import PublicTable, at_uci
from dgbench_plugins.datasets.tables.copies import Copy, Row, records

#: By `admission_source_id`. The sources that are not here have 229 stays between them.
_DOMAINS = {
    "1": "physician-referral",
    "2": "clinic-referral",
    "4": "hospital-transfer",
    "5": "nursing-facility",
    "6": "other-facility",
    "7": "emergency-room",
    **dict.fromkeys(["9", "15", "17", "20", "21"], "not-recorded"),
}
_CODED = ("admission_type_id", "discharge_disposition_id", "diag_1", "diag_2", "diag_3")
_COLUMNS = (
    *("race", "patient_nbr", "gender", "age", "weight", "payer_code", "medical_specialty", *_CODED),
    *("time_in_hospital", "num_lab_procedures", "num_procedures", "num_medications"),
    *("number_outpatient", "number_emergency", "number_inpatient", "number_diagnoses"),
    *("max_glu_serum", "A1Cresult", "metformin", "repaglinide", "nateglinide", "chlorpropamide"),
    *("glimepiride", "acetohexamide", "glipizide", "glyburide", "tolbutamide", "pioglitazone"),
    *("rosiglitazone", "acarbose", "miglitol", "troglitazone", "tolazamide", "examide"),
    *("citoglipton", "insulin", "glyburide-metformin", "glipizide-metformin"),
    *("glimepiride-pioglitazone", "metformin-rosiglitazone", "metformin-pioglitazone"),
    *("change", "diabetesMed", "readmitted"),
)


class DiabetesReadmission(PublicTable):
    """Readmission after 99,493 stays of patients with diabetes in 130 US hospitals, 1999 to 2008.

    The rows, label and inputs are those of TableShift's `diabetes_readmission` (Gardner, Popović
    and Schmidt, NeurIPS 2023). It leaves out the 2,273 stays with no recorded race.

    Label: `readmitted` at any time, or `not readmitted`. TableShift calls its task 30-day
    readmission, but its code counts later ones too.

    Domains: where the patient was admitted from. `emergency-room` is TableShift's target.
    `not-recorded` joins the codes that say nothing, and `other` the eight sources of fewer than 200
    stays. Batches are drawn from all sources pooled, as their sizes differ 250-fold.

    Inputs: 46 columns. `encounter_id` is left out. `patient_nbr` is the group, so no patient is in
    both training and validation; TableShift splits by stay. As in TableShift, a fifth of the
    target's stays are of patients who also have one in a source.

    Credit: Strack, DeShazo, Gennings, Olmo, Ventura, Cios and Clore (BioMed Research International,
    2014). UCI Machine Learning Repository, doi:10.24432/C5230J, CC BY 4.0.
    """

    file = "uci/diabetes-readmission.csv"
    source = at_uci(296, "diabetes+130-us+hospitals+for+years+1999-2008")
    header = ("admitted_from", *_COLUMNS)
    rows = 99_493
    checksums = ["aae825bb97ff6fe4bf980e2f378944ce7943ce41bd94db545c5cb888919e2b2c"]
    table_options = {
        "label": "readmitted",
        "domain": "admitted_from",
        "group": "patient_nbr",
        "classes": {"not readmitted": ["NO"], "readmitted": ["<30", ">30"]},
        "categorical": list(_CODED),
    }
    own = {"sampler": "pooled"}

    def read(self, copy: Copy) -> Iterator[Row]:
        file = copy.only_file("diabetic_data.csv")
        for source, race, *cells in records(file, ["admission_source_id", *_COLUMNS]):
            if race != "?":
                yield [_DOMAINS.get(source, "other"), race, *cells]
