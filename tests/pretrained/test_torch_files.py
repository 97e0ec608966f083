import argparse
import os
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch

from raymorph.pretrained.torch_files import read_torch_file

both_formats = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "old"])


def save(content, folder, is_zip):
    torch.save(content, folder / "model.pt", _use_new_zipfile_serialization=is_zip)
    return folder / "model.pt"


@both_formats
def test_every_kind_of_tensor_comes_back_beside_a_trainers_bookkeeping(tmp_path, is_zip):
    matrix = torch.arange(12.0).view(3, 4)
    tensors = OrderedDict(
        matrix=matrix,
        transposed=matrix.T,
        part=matrix[1:, 1::2],
        half=matrix.half(),
        counter=torch.tensor(7),
        mask=matrix > 5,
        empty=torch.empty(0, 3),
        parameter=torch.nn.Parameter(matrix + 1),
    )
    bookkeeping = {"epoch": 3, "options": argparse.Namespace(rate=0.1), "best": np.float64(0.5), "seen": {1, 2}}
    content = read_torch_file(save({"state_dict": tensors, **bookkeeping}, tmp_path, is_zip))
    torch.testing.assert_close(dict(content["state_dict"]), dict(tensors), rtol=0, atol=0)
    assert content["epoch"] == 3


@both_formats
def test_code_in_a_file_is_refused_and_not_run(tmp_path, is_zip):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(pickle.UnpicklingError):
        read_torch_file(save({"weight": torch.ones(2), "extra": MakesAFolder()}, tmp_path, is_zip))
    assert not (tmp_path / "made").exists()


def test_an_old_file_that_is_cut_anywhere_is_refused(tmp_path):
    path = save({"first": torch.ones(3), "second": torch.ones(2)}, tmp_path, is_zip=False)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises((EOFError, pickle.UnpicklingError, RuntimeError)):
            read_torch_file(path)


def test_an_old_file_cannot_reach_past_its_storage(tmp_path):
    path = save({"weight": torch.ones(200)[:99]}, tmp_path, is_zip=False)
    length_99, length_250 = b"K\x63\x85", b"K\xfa\x85"  # The pickled shapes (99,) and (250,).
    path.write_bytes(path.read_bytes().replace(length_99, length_250))
    with pytest.raises(RuntimeError, match="out of bounds"):
        read_torch_file(path)
