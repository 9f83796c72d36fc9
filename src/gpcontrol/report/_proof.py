"""The files of a proof: the saved result and `report.html`."""

import itertools

from matplotlib.figure import Figure

from gpcontrol.proof import Proof, draw_proof
from gpcontrol.report._page import banner, page, picture, section, table

PROOF_FILES = ("proof.gpc", "report.html")
_MOST_PICTURES = 6


def proof_files(proof: Proof, title: str = "controller") -> dict[str, str]:
    """Each file's text, by its name."""
    verdict, *statements = proof.sentences
    sections = [banner("good" if proof.share else "bad", verdict), section("Proof", *statements)]
    if proof.share:
        caption = "A picture is only as fine as its pixels. For one start, call proof.contains."
        pairs = list(itertools.combinations(proof.start.names, min(len(proof.start), 2)))[:_MOST_PICTURES]
        pictures = [picture(draw_proof(Figure, proof.cells, proof.start, *pair), caption) for pair in pairs]
        sections.append(section("The proved starts", *pictures))
    digests = [("The controller's numbers", proof.controller), ("The model and its limits", proof.plant)]
    sections.append(section("What it is about", table(["Part", "SHA-256"], digests)))
    return dict(zip(PROOF_FILES, (proof.document(), page(f"Proof for {title}", sections)), strict=True))
