"""From a table to a scored model."""

from pathlib import Path

from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from margent.estimators.classifiers import SVC
from margent.formats.table import read_table


def fit_table(path: Path, target: str) -> tuple[SVC, float]:
    """A model of four fifths of the rows, and its accuracy on the rest."""
    X, y = read_table(path, target)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
    scaler = StandardScaler().fit(X)
    model = SVC(C=10).fit(scaler.transform(X), y)
    return model, model.score(scaler.transform(X_test), y_test)
