"""The Cell Ontology ids that a dataset's own columns give to its labels."""

import pandas as pd

from cellplasticity.cell_ontology.validation import parse_term_id
from cellplasticity.dataset.dataset import Dataset

TERM_ID_SUFFIX = "_ontology_term_id"


def read_file_term_ids(data: Dataset, label_key: str) -> dict[str, str]:
    """Return the id of each label in the column `label_key` whose cells all have the same one. Ids are not validated.

    They are read from the column that CELLxGENE or CAP would name after `label_key`, or else from that of `cell_type`.
    """
    candidates = (label_key + TERM_ID_SUFFIX, f"{label_key}--cell{TERM_ID_SUFFIX}", "cell_type" + TERM_ID_SUFFIX)
    if (term_key := next((key for key in candidates if key in data.column_names), None)) is None:
        return {}
    pairs = pd.DataFrame({"label": data.get_labels(label_key), "id": data.get_levels(term_key)}).drop_duplicates()
    unanimous_pairs = pairs.drop_duplicates("label", keep=False).dropna().to_numpy()
    return {label: term_id for label, text in unanimous_pairs if (term_id := parse_term_id(text))}
