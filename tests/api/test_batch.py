import torch

import dgbench as dg


def test_means_by_domain_skip_a_domain_with_no_rows():
    rows = torch.zeros(3)
    batch = dg.Batch(x=rows, y=rows, domain=torch.tensor([0, 0, 2]), index=rows, sizes=(2, 0, 1))
    assert batch.present == [0, 2]
    assert batch.mean_by_domain(torch.tensor([1.0, 4.0, 7.0])).tolist() == [2.5, 7.0]
