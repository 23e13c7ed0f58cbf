from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

import dgbench as dg
from dgbench.planning.copies import copies
from dgbench.training.run_builder import RunBuilder
from dgbench_plugins.datasets.own import text
from dgbench_plugins.datasets.own.tf_idf import Vocabulary, words_of
from dgbench_plugins.toolkit import packed_text
from tests.helpers import plan_of, train_into, trainer_of
from tests.own_files import VISITS, opened, sweep_keys, visits

NOTES = VISITS | {"text": ["notes"]}
SENTENCE = "the patient came in today and was seen by a nurse, then went home; Café naïve"
FILLERS = SENTENCE.split()


def with_notes(rows=240):
    """The notes tell the diagnosis without noise."""
    random, frame = np.random.default_rng(1), visits(rows)
    signs = {"ill": "fever", "healthy": "fine"}
    notes = [
        " ".join([*random.choice(FILLERS, random.integers(6, 12)), signs[each]])
        for each in frame.diagnosis
    ]
    return frame.assign(notes=notes)


def table_of(frame, **options):
    frame.to_csv("visits.csv", index=False)
    return opened(**{"text": ["notes"]} | options)


def kinds_found(table):
    return {each.kind: each for each in table.findings()}


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(*[st.text(st.characters(codec="utf-8", min_codepoint=32))] * 2), min_size=1)
)
def test_packed_text_comes_back_as_it_was(rows):
    joined = packed_text.encoded(list(zip(*rows, strict=True)))
    packed_text.pack(joined, x := np.empty((len(rows), packed_text.width_of(joined)), np.float32))
    assert packed_text.unpack(x) == list(map(list, rows))


def test_tf_idf_is_scikit_learns():
    frame = with_notes().sort_values("site", kind="stable")
    frame.iloc[5, -1], frame.iloc[200, -1] = "", "Unheard-of words; FEVER fever_2 fever"
    table = table_of(frame, columns=["notes"])
    x = torch.from_numpy(table.x)
    encoder = table.fit_preprocessing(x[:100])
    theirs = TfidfVectorizer(min_df=2).fit(frame.notes[:100])
    [vocabulary] = encoder.vocabularies
    assert set(vocabulary.idf) == set(theirs.vocabulary_)
    order = [theirs.vocabulary_[word] for word in vocabulary.idf]
    expected = theirs.transform(frame.notes).toarray()[:, order]
    np.testing.assert_allclose(encoder(x), expected, atol=1e-6)


def test_the_vocabulary_keeps_the_commonest_words():
    texts = ["bb cc dd", "dd cc aa aa aa", "dd bb aa", "once"]
    assert list(Vocabulary.fit(texts, 3).idf) == ["dd", "aa", "bb"]


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("很好吃", ["很", "好", "吃", "很好", "好吃"]),
        ("ＣＴ検査。OK", ["ct", "検", "査", "検査", "ok"]),
        ("बहुत अच्छा", ["बहुत", "अच्छा"]),
        ("Очень ПЛОХО, и всё", ["очень", "плохо", "всё"]),
    ],
)
def test_other_scripts_are_split_into_words(written, words):
    assert list(words_of(written)) == words


def test_only_training_rows_affect_what_training_sees():
    def first_batch(frame):
        frame.to_csv("visits.csv", index=False)
        trainer = trainer_of(**sweep_keys(NOTES, targets=["Zürich"]))
        return trainer.run_data, trainer.run_data.draw("main").x

    frame = with_notes().sort_values("site", kind="stable", ignore_index=True)
    data, before = first_batch(frame)
    frame.loc[np.concatenate(list(data.evaluated.values())), "notes"] = "aardvark fever " * 90
    assert torch.equal(before, first_batch(frame)[1])


@pytest.mark.parametrize(
    ("algorithm", "options"), [("ERM", {}), ("Linear", {}), ("Linear", {"columns": ["notes"]})]
)
def test_a_model_learns_from_text_and_predicts_new_text(dgbench, store, algorithm, options):
    (frame := with_notes()).to_csv("visits.csv", index=False)
    keys = {"algorithms": [algorithm], "targets": ["NA"], "trials": 1, "candidates": 1, "steps": 60}
    train_into(store, plan_of(**sweep_keys(NOTES | options, **keys)))
    dgbench("export", "toy", "--target", "NA")
    Path("visits.csv").unlink()
    model, new = dg.load_model("toy.safetensors"), frame.query("site == 'NA'")
    found = model.predict(new)
    assert (found.prediction == new.diagnosis).mean() > 0.85  # the commonest class has 0.6
    # Neither a shorter text nor one longer than any in training changes what is read.
    assert model.predict(new[:1]).p_ill.item() == pytest.approx(found.p_ill.iloc[0], abs=1e-5)
    new.assign(notes="unknown " * 200 + new.notes).to_csv("new.csv", sep=";")
    np.testing.assert_allclose(model.predict("new.csv").p_ill, found.p_ill, atol=1e-5)
    with pytest.warns(UserWarning, match="notes has no word that the model knows in 80 rows"):
        model.predict(new.assign(notes="совсем другой язык"))
    with pytest.warns(UserWarning, match="notes is cut to 4,000 characters in 1 row"):
        model.predict(new[:1].assign(notes="fever " * 1000))


def test_each_text_column_has_words_of_its_own():
    frame = with_notes().assign(title=["fever", "cough", "N/A"] * 80)
    table = table_of(frame, text=["Title", "notes"])
    notes, title = table.fit_preprocessing(torch.from_numpy(table.x)).vocabularies
    assert set(title.idf) == {"fever", "cough"}
    assert "cough" not in notes.idf
    assert "title 33.3%" in kinds_found(table)["missing-values"].text


def test_run_ids_follow_the_text_and_its_options_but_not_the_format():
    frame = with_notes()
    frame.assign(notes=frame.notes.str.replace(" ", "\r\n") + " ").to_parquet("visits.parquet")
    tables = [table_of(frame), table_of(frame, text_words=5), table_of(frame, text_length=20)]
    tables.append(table_of(frame.assign(notes=frame.notes + "!")))
    assert len({table.fingerprint(0) for table in tables}) == 4
    assert opened(path="visits.parquet", text=["notes"]).fingerprint(0) == tables[0].fingerprint(0)


def test_text_that_is_cut_is_reported():
    frame = with_notes()
    assert "long-texts" not in kinds_found(table_of(frame))
    found = kinds_found(table_of(frame, text_length=50))["long-texts"]
    assert f"notes ({(frame.notes.str.len() > 50).sum()} of 240)" in found.text


def test_undeclared_free_text_is_named_but_long_categories_and_names_are_not():
    frame = with_notes().assign(
        answer=["I agree with this statement very much", "I do not agree with it at all"] * 120,
        name=[f"Smith{i}, Mr. John Henry" for i in range(240)],
        chinese=[f"病人今天来医院看病第{i}次" for i in range(240)],
    )
    found = kinds_found(table_of(frame, text=[]))["undeclared-text"]
    assert ": chinese, notes. List them in `text`" in found.text
    assert "undeclared-text" not in kinds_found(table_of(frame, categorical=["chinese"]))


def test_copied_text_is_found_but_a_stock_phrase_is_no_copy():
    def is_serious(frame):
        found = {each.kind: each for each in copies(table_of(frame, columns=["notes"]), 0)}
        return found["duplicates"].serious

    frame = with_notes()
    frame.loc[:1, "notes"] = "Highly recommended."
    assert not is_serious(frame)
    assert is_serious(pd.concat([frame, frame.query("site == 'NA'")[:20].assign(site="Oslo")]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": ["nots"]}, "notes"),
        ({"text": ["diagnosis"]}, "diagnosis is in `text`, but is not an input"),
        ({"drop": ["notes"]}, "notes is in `text`, but is not an input"),
        ({"categorical": ["notes"]}, "both `text` and `categorical`"),
        ({"image": "smoker"}, "no `text`"),
    ],
)
def test_a_wrong_text_column_is_refused(options, message):
    with pytest.raises(dg.InputError, match=message):
        table_of(with_notes(), **options)


def test_too_much_text_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setattr(text, "MAX_TEXT_BYTES", 10_000)
    with pytest.raises(dg.InputError, match="Lower `text_length`"):
        table_of(with_notes())


READER = """
from torch import nn
import dgbench as dg

class Reader(dg.Backbone):
    text_width = 7

    def build(self):
        self.stages, self.feature_dim = nn.Sequential(nn.Tanh()), self.input_shape[0]
        self.head = nn.Linear(self.feature_dim, self.n_classes)
"""


def test_an_outside_backbone_reads_the_text_while_an_estimator_gets_tf_idf():
    with_notes().to_csv("visits.csv", index=False)
    Path("reader.py").write_text(READER)
    keys = {"algorithms": ["Linear", "ERM"], "backbone": "Reader", "plugins": ["reader.py"]}
    plan = plan_of(**sweep_keys(NOTES | {"columns": ["notes"]}, **keys))
    runs, builder = (
        {r.algorithm.label: r for r in plan.runs()},
        RunBuilder(plan, torch.device("cpu")),
    )
    shapes = [
        builder.trainer(runs[a]).run_data.task.input_shape for a in ("Linear", "ERM", "Linear")
    ]
    assert shapes == [(17,), (7,), (17,)]
