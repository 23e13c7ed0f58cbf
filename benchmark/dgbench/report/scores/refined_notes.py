"""What a table says about the rows that are made from other runs."""

from collections import defaultdict
from collections.abc import Sequence

from dgbench import names
from dgbench.selection.selector import Row


def refined_notes(rows: Sequence[Row]) -> list[str]:
    made, labels_by_base = [], defaultdict[tuple[str, str], list[str]](list)
    for row in rows:
        if not (refines := row.algorithm.refines):
            continue
        size = row.algorithm.grid_size
        parts = [refines.title, "from all the runs" if refines.combines else "from the best run"]
        parts += [f"{size:,} settings tried"] * (size > 1)
        how = f"{row.algorithm.label} ({', '.join(parts)})"
        labels_by_base[refines.base.label, refines.metric.name].append(how)
        if row.unused_parents:
            made.append(
                f"{row.algorithm.label} leaves out {names.count(len(row.unused_parents), 'run')} "
                "that had no checkpoint with a score, as after diverging early."
            )
    return [
        *(
            f"Refined from each trial's runs of {base}, at their best checkpoints by {metric} on "
            f"source validation: {', '.join(hows)}."
            for (base, metric), hows in labels_by_base.items()
        ),
        *made,
    ]
