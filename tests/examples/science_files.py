"""The small files that docs/science.md reads. As a script it writes them into the current folder."""

from pathlib import Path

import numpy as np
import pandas as pd


def write_science_files(folder):
    import anndata
    import ase.build
    import ase.db
    import ase.io
    from ase.calculators.singlepoint import SinglePointCalculator
    from rdkit import Chem
    from rdkit.Chem import AllChem
    from scipy import sparse

    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    structures = [ase.build.molecule(name) for name in ["H2O", "CH4", "NH3", "C6H6"] * 5]
    with ase.db.connect(folder / "molecules.db", append=False) as database:
        for atoms in structures:
            atoms.calc = SinglePointCalculator(atoms, energy=rng.normal(), forces=rng.normal(size=(len(atoms), 3)))
            database.write(atoms)
    ase.io.write(folder / "molecules.extxyz", structures)

    with Chem.SDWriter(str(folder / "molecules.sdf")) as writer:
        for smiles in ["CCO", "c1ccccc1", "CC(=O)N", "C(C)(C)(C)(C)C"] * 4:  # the last has a carbon with five bonds
            molecule = Chem.MolFromSmiles(smiles, sanitize=False)
            molecule.UpdatePropertyCache(strict=False)
            AllChem.Compute2DCoords(molecule)
            molecule.SetDoubleProp("logP", rng.normal())
            writer.write(molecule)

    records = (f">chr{number}\n{''.join(rng.choice(list('ACGT'), 60_000))}\n" for number in (1, 2))
    (folder / "genome.fa").write_text("".join(records))
    starts = rng.integers(59_000, size=400)
    peaks = (
        f"chr{1 + start % 2}\t{start}\t{start + 20 + start % 50}\tpeak{start}\t{start % 1000}\n" for start in starts
    )
    (folder / "peaks.bed").write_text("".join(peaks))
    (folder / "labels.csv").write_text("id,kind\nchr2,autosome\n")

    types = pd.DataFrame({"cell_type": pd.Categorical(rng.choice(["B", "T", "NK"], 100))}, list(map(str, range(100))))
    counts = sparse.csr_matrix(rng.poisson(0.3, (100, 30)).astype("float32"))
    anndata.AnnData(counts, types).write_h5ad(folder / "cells.h5ad")

    hours = {"site": np.repeat(["north", "south"], 200), "hour": np.tile(np.arange(200), 2)}
    pd.DataFrame({**hours, "load": rng.normal(50, 9, 400), "price": rng.random(400)}).to_parquet(
        folder / "load.parquet"
    )


if __name__ == "__main__":
    write_science_files(Path.cwd())
