"""python -m training.lesion.fit_model

Fits the model of a site that has not trained: the scales and principal axes of the descriptors. It sees only
simulated lesions, so it favors no organ, and every real lesion is a fair test of it.
"""

from cbir_node.analyses.lesion.description import describe
from cbir_node.analyses.lesion.similarity import MODEL_FOLDER, SEARCHED_AXES, fit_appearance
from cbir_node.retrieval.model import Model
from testkit.painted_lesions import painted_lesion

_LESIONS = 1200


def main() -> None:
    modalities = ["CT", "MR"] * (_LESIONS // 2)
    cases = [describe(*painted_lesion(seed, kind), kind, "") for seed, kind in enumerate(modalities)]
    model = fit_appearance(cases, SEARCHED_AXES)
    Model(model.arrays, {"fitted_on": f"{_LESIONS} simulated lesions"}).save(MODEL_FOLDER)


if __name__ == "__main__":
    main()
