from sklearn.linear_model import LogisticRegression
from torch import nn


def logistic():
    return LogisticRegression(C=10)


def network(nb_features, nb_classes):
    return nn.Linear(nb_features, nb_classes)
