"""The built-in estimators against scikit-learn, and as arrays."""

import warnings

import numpy as np
import pytest
import threadpoolctl
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import dummy, ensemble, feature_selection, linear_model, pipeline, preprocessing, svm

import dgbench as dg
from dgbench_plugins.estimators import trees
from dgbench_plugins.estimators.boosting import GradientBoosting
from dgbench_plugins.estimators.columns import worth_splitting
from dgbench_plugins.estimators.constant import Constant
from dgbench_plugins.estimators.forest import RandomForest
from dgbench_plugins.estimators.linear import Linear
from dgbench_plugins.toolkit.scikit import SklearnEstimator
from tests.plugins.estimators.helpers import blank, fitted, problem, reloaded

#: Few trees, for speed.
QUICK = {
    Constant: {},
    Linear: {},
    GradientBoosting: {"max_iter": 4, "min_samples_leaf": 3},
    RandomForest: {"n_estimators": 4},
}
LIBRARY = {
    Constant: (dummy.DummyClassifier, dummy.DummyRegressor),
    Linear: (linear_model.LogisticRegression, linear_model.Ridge),
    GradientBoosting: (
        ensemble.HistGradientBoostingClassifier,
        ensemble.HistGradientBoostingRegressor,
    ),
    RandomForest: (ensemble.RandomForestClassifier, ensemble.RandomForestRegressor),
}


def library_answers(estimator, x, y, new, **settings):
    regresses = estimator.task.is_regression
    model = LIBRARY[type(estimator)][regresses](**settings)
    if "random_state" in model.get_params():
        model.set_params(random_state=estimator.seed)
    model.fit(x.astype(float), y)
    return (model.predict if regresses else model.predict_proba)(new.astype(float))


def words(n_classes, rows=300, columns=400):
    """Like TF-IDF: a few columns are common, most are rare, and some are empty."""
    generator = np.random.default_rng(0)
    occurs = generator.random((rows, columns)) < 0.5 / np.arange(1, columns + 1)
    x = (occurs * generator.integers(1, 9, (rows, columns)) / 8).astype(np.float32)
    y = x[:, 1:60:2].sum(axis=1) - x[:, 2:60:2].sum(axis=1)
    return x, y if n_classes == 1 else (y > 0).astype(int)


@pytest.mark.verifies("Constant", "Linear", "GradientBoosting", "RandomForest")
@pytest.mark.parametrize("cls", QUICK)
@settings(max_examples=12)
@given(st.sampled_from([1, 2, 4]), st.integers(8, 90), st.integers(1, 5), st.integers(0, 999))
def test_it_predicts_as_scikit_learn_does(cls, n_classes, rows, columns, seed):
    """Its predictions equal scikit-learn's for both tasks, before and after saving."""
    x, y = problem(n_classes, rows, columns, seed)
    new = np.concatenate([x, (x[1:] + x[:-1]) / 2, 100 * x])
    estimator = fitted(cls, x, y, n_classes, **QUICK[cls], max_features_power=1.0)
    all_columns = {"max_features": None} if cls is RandomForest else {}
    if cls is GradientBoosting and not len(worth_splitting(x, y, 3, 0)):
        return
    expected = library_answers(estimator, x, y, new, **QUICK[cls], **all_columns)
    for each in (estimator, reloaded(estimator)):
        np.testing.assert_allclose(each.predict(new), expected, 1e-5, 1e-6)


@pytest.mark.parametrize("cls", [GradientBoosting, RandomForest, Linear])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_the_defaults_are_scikit_learns(cls, task):
    space = cls.search_space(type("Data", (), {"task": task}))
    ours = {name: each.default for name, each in space.items()}
    theirs = LIBRARY[cls][task == "regression"]().get_params()
    if cls is Linear:
        assert ours["C"] == theirs.get("C", theirs.get("alpha"))
    elif cls is RandomForest:
        assert ours.pop("max_features_power") == {"sqrt": 0.5, 1.0: 1}[theirs["max_features"]]
        assert ours.items() <= theirs.items()
    else:
        assert ours.keys() - theirs.keys() == {"max_rare_columns"}
        assert all(ours[name] == theirs[name] for name in ours.keys() & theirs.keys())


def test_a_smaller_c_is_a_stronger_ridge():
    x, y = problem(1)
    estimator = fitted(Linear, x, y, 1, C=0.01)
    expected = library_answers(estimator, x, y, x, alpha=100)
    np.testing.assert_allclose(estimator.predict(x), expected, 1e-5)


@pytest.mark.parametrize("n_classes", [1, 2])
@pytest.mark.parametrize("cls", [Linear, GradientBoosting])
def test_mostly_zero_columns_give_the_model_that_all_columns_would(cls, n_classes):
    x, y = words(n_classes)
    estimator = fitted(cls, x, y, n_classes, **QUICK[cls])
    assert len(worth_splitting(x, y, 3, 1000)) < x.shape[1] / 3
    expected = library_answers(estimator, x, y, x, **QUICK[cls])
    for each in (estimator, reloaded(estimator)):
        np.testing.assert_allclose(each.predict(x), expected, 1e-4, 1e-5)


def test_a_forest_on_mostly_zero_columns_loads_the_same():
    x, y = words(2)
    estimator = fitted(RandomForest, x, y, 2, n_estimators=5)
    assert (estimator.predict(x).argmax(axis=1) == y).mean() > 0.9
    np.testing.assert_allclose(reloaded(estimator).predict(x), estimator.predict(x))


@given(st.integers(1, 12), st.sampled_from([10, 2500]), st.integers(0, 99))
def test_exactly_the_columns_that_can_fill_two_leaves_are_kept(least, rows, seed):
    generator = np.random.default_rng(seed)
    x = generator.choice(
        [-1, 0, 1], (rows, 8), p=[least / rows / 3, 1 - least / rows / 1.5, least / rows / 3]
    )
    x[:, ::2] = abs(x[:, ::2]) + 2 * (generator.random((rows, 4)) < least / rows / 2)
    splits = [any(least <= (c <= t).sum() <= rows - least for t in np.unique(c)) for c in x.T]
    kept = worth_splitting(x.astype(np.float32), np.arange(rows) % 2, least, 8)
    assert kept.tolist() == np.flatnonzero(splits).tolist()


@pytest.mark.parametrize(
    ("n_classes", "test"), [(1, feature_selection.f_regression), (2, feature_selection.f_classif)]
)
def test_of_too_many_rare_columns_the_most_telling_stay(n_classes, test):
    x, y = words(n_classes)
    every, common, kept = (set(worth_splitting(x, y, 3, most)) for most in (1000, 0, 10))
    assert common == set(np.flatnonzero((x > 0).mean(axis=0) >= 0.05))
    rare = sorted(every - common)
    f = dict(zip(rare, test(x[:, rare].astype(float), y)[0], strict=True))
    assert [f[c] for c in sorted(kept - common, key=f.get)] == pytest.approx(
        sorted(f.values())[-10:]
    )


@pytest.mark.parametrize("seen", [[2], [1, 3], [0, 2, 3]])
@pytest.mark.parametrize("cls", QUICK)
def test_a_class_with_no_training_row_has_no_probability(cls, seen):
    x, y = problem(max(2, len(seen)))
    y %= len(seen)
    estimator = fitted(cls, x, np.array(seen)[y], 5, **QUICK[cls])
    expected = np.zeros((len(x), 5))
    expected[:, seen] = fitted(cls, x, y, 3, **QUICK[cls]).predict(x)[:, : len(seen)]
    for each in (estimator, reloaded(estimator)):
        np.testing.assert_allclose(each.predict(x), expected, atol=1e-12)
        assert each(torch.tensor(x)).isfinite().all()


def test_boosting_stops_early_on_many_rows_unless_a_class_has_one():
    x, y = problem(2, rows=10_001, columns=1)
    assert fitted(GradientBoosting, x, y, 2, max_iter=1).model.booster.do_early_stopping_
    y[0] = 2
    assert not fitted(GradientBoosting, x, y, 3, max_iter=1).model.booster.do_early_stopping_


def test_boosting_with_no_column_to_split_answers_the_shares():
    x, y = problem(3, rows=30)
    estimator = reloaded(fitted(GradientBoosting, x, y, 3, max_iter=2))
    np.testing.assert_allclose(estimator.predict(x), 1 / 3, 1e-6)


def test_a_fit_that_stops_short_is_logged_and_not_printed():
    with warnings.catch_warnings(action="error"):
        estimator = fitted(Linear, *problem(3), 3, lbfgs_steps=2)
    assert estimator.logged.take() == {"iterations": 2}


def test_rows_and_trees_may_be_taken_in_any_pieces(monkeypatch):
    x, y = problem(3)
    estimator = fitted(GradientBoosting, x, y, 3, **QUICK[GradientBoosting])
    for pairs in (1, 50, 600):
        monkeypatch.setattr(trees, "_PAIRS_AT_ONCE", pairs)
        np.testing.assert_allclose(reloaded(estimator).predict(x), estimator.predict(x))


def changed(index, value):
    def change(array):
        array[index] = value
        return array

    return change


@pytest.mark.parametrize(
    ("cls", "name", "change", "message"),
    [
        (RandomForest, "children", changed((0, 0), 0), "as in a cycle"),
        (RandomForest, "children", changed((5, 1), 2), "as in a cycle"),
        (RandomForest, "children", changed((0, 0), 10**6), "is not within"),
        (RandomForest, "children", changed((0, 0), -(10**6)), "is not within"),
        (RandomForest, "children", lambda a: a.float(), "whole numbers"),
        (RandomForest, "columns", changed(0, 4), "not within 0 to 3"),
        (RandomForest, "columns", changed(0, -1), "not within 0 to 3"),
        (RandomForest, "columns", lambda a: a[1:], "has the shape"),
        (RandomForest, "roots", lambda a: a[:0], "is empty"),
        (RandomForest, "roots", changed(0, 10**6), "is not within"),
        (RandomForest, "thresholds", changed(0, np.nan), "finite"),
        (RandomForest, "values", lambda a: 2 * a, "shares of 1"),
        (GradientBoosting, "roots", lambda a: a[1:], "lacks some class's trees"),
        (GradientBoosting, "bias", lambda a: a[1:], r"shape \[2\], and not \[3\]"),
        (Linear, "weight", lambda a: a.T, "has the shape"),
        (Linear, "weight", lambda a: None, "lack the array 'weight'"),
        (Linear, "classes", changed(2, 3), "not within 0 to 2"),
        (Linear, "classes", changed(2, 1), "should ascend"),
        (Constant, "answer", changed(0, -1), "shares of 1"),
    ],
)
def test_unsound_arrays_are_refused(cls, name, change, message):
    state = fitted(cls, *problem(3), 3, **QUICK[cls]).state_dict()
    if (array := change(state.pop(f"fitted.{name}"))) is not None:
        state[f"fitted.{name}"] = array
    with pytest.raises(dg.InputError, match=message):
        blank(cls, 4, 3).load_state_dict(state)


def test_a_subclass_that_fits_another_model_is_not_saved_as_its_base():
    class Poisson(GradientBoosting):
        def fit_model(self, x, y, domain): ...

    class Shallow(GradientBoosting):
        space = {**GradientBoosting.space, "max_leaf_nodes": 4}

    assert (Poisson.can_be_saved(), Shallow.can_be_saved()) == (False, True)


def wrapping(model):
    return type("Wrapped", (SklearnEstimator,), {"fit_model": lambda _, x, y, d: model.fit(x, y)})


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_wrapped_model_with_scores_alone_keeps_its_answers_and_its_ranking(n_classes):
    x, y = problem(n_classes)
    model = pipeline.make_pipeline(preprocessing.StandardScaler(), svm.LinearSVC())
    estimator = fitted(wrapping(model), x, y + 1, n_classes + 1)
    logits = estimator(torch.tensor(x)).numpy()
    np.testing.assert_array_equal(logits.argmax(axis=1), model.predict(x) + 1)
    scores = model.decision_function(x)
    margin = scores if n_classes == 2 else scores[:, 1] - scores[:, 0]
    np.testing.assert_allclose(logits[:, 2] - logits[:, 1], margin, atol=1e-5)
    assert not estimator.can_be_saved()


def test_a_wrapped_model_with_answers_alone_is_sure_of_them_and_a_regressor_is_refused():
    class Threshold:
        def fit(self, x, y):
            return self

        def predict(self, x):
            return (x[:, 0] > 0).astype(int)

    x, y = problem(2)
    expected = np.stack([x[:, 0] <= 0, x[:, 0] > 0], axis=1)
    np.testing.assert_array_equal(fitted(wrapping(Threshold()), x, y, 2).predict(x), expected)
    with pytest.raises(ValueError, match="is it a regressor"):
        fitted(wrapping(linear_model.Ridge()), x, y, 2).predict(x)


def test_libraries_get_the_sweeps_threads_and_no_more():
    def threads():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

    class Counting(Constant):
        def fit(self, x, y, domain):
            self.pools = threads()

    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    with blas.limit(limits=2):
        assert fitted(Counting, *problem(2), 2).pools == {1}
        assert 2 in threads()
