from collections.abc import Iterator

import dgbench as dg
from dgbench_plugins.datasets.tables.base import PublicTable, at_uci
from dgbench_plugins.datasets.tables.copies import Copy, Row, text_of

_FILES = {
    "amazon": "amazon_cells_labelled.txt",
    "imdb": "imdb_labelled.txt",
    "yelp": "yelp_labelled.txt",
}


class Sentences(PublicTable):
    """The sentiment of 3,000 sentences from reviews of phones, films and restaurants.

    Label: `negative` or `positive`, 500 of each in every domain.

    Domains: amazon, imdb and yelp.

    Input: the `sentence`, read as TF-IDF unless the backbone is a text encoder.

    `data prepare --from` takes the archive, or its three `*_labelled.txt` files.

    Credit: Kotzias, Denil, de Freitas and Smyth (KDD 2015). UCI Machine Learning Repository,
    doi:10.24432/C57604, CC BY 4.0.
    """

    file = "uci/sentences.csv"
    source = at_uci(331, "sentiment+labelled+sentences")
    header = ("site", "sentence", "sentiment")
    rows = 3000
    checksums = ["b5acb17aa38e88cb46bab9df85b629a914251611b6edf9593791250601b67761"]
    table_options = {
        "label": "sentiment",
        "domain": "site",
        "classes": {"negative": [0], "positive": [1]},
        "text": ["sentence"],
    }

    def read(self, copy: Copy) -> Iterator[Row]:
        """Quotes are unbalanced, so this is no CSV. And U+0085 is an ellipsis, not a line end."""
        for site, name in _FILES.items():
            for line in filter(None, text_of(copy.file(name)).split("\n")):
                sentence, tab, sentiment = line.rpartition("\t")
                if not tab:
                    raise dg.InputError(f"{name} has no tab before a label in {line[:40]!r}")
                yield [site, sentence.strip(), sentiment.strip()]
