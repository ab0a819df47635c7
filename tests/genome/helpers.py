import gzip
import itertools

from hypothesis import strategies as st

from hf_dnatok.genome import Genome
from tests.files.test_twobit import twobit

_numbers = itertools.count()
runs = st.builds(
    lambda unit, times: unit * times, st.text("ACGTNacgtn", min_size=1, max_size=3), st.integers(1, 9)
)
sequences = st.lists(runs, max_size=6).map("".join)
contig_sets = st.lists(sequences, min_size=1, max_size=4).map(
    lambda s: {f"chr{i}": x for i, x in enumerate(s, 1)}
)


def fasta(contigs, width=60, newline="\n"):
    """The text of a FASTA file, and of its index."""
    text = index = ""
    for name, bases in contigs.items():
        text += f">{name} a note{newline}"
        columns = min(width, len(bases))
        index += f"{name}\t{len(bases)}\t{len(text)}\t{columns}\t{columns and columns + len(newline)}\n"
        text += "".join(bases[i : i + width] + newline for i in range(0, len(bases), width))
    return text.encode(), index.encode()


def uneven(contigs):
    return "".join(f">{name}\n{bases[:1]}\n{bases[1:]}\n" for name, bases in contigs.items()).encode()


FORMS = {
    "plain.fa": lambda contigs: fasta(contigs, 7)[0],
    "indexed.fa": lambda contigs: fasta(contigs, 5)[0],
    "crlf.fa": lambda contigs: fasta(contigs, 4, "\r\n")[0],
    "one-line.fa": lambda contigs: fasta(contigs, 10**9)[0].rstrip(),
    "spaced-out.fa": lambda contigs: b"\n" + fasta(contigs, 3)[0].replace(b">", b"\n>") + b"\n\n",
    "little.2bit": lambda contigs: twobit(list(contigs.items())),
    "big.2bit": lambda contigs: twobit(list(contigs.items()), ">", 1),
    "uneven.fa": uneven,
    "old-mac.fa": lambda contigs: fasta(contigs, 4, "\r")[0],
    "packed.fa.gz": lambda contigs: gzip.compress(fasta(contigs)[0]),
}


def genome_of(folder, contigs, form="plain.fa"):
    path = folder / f"{next(_numbers)}-{form}"
    path.write_bytes(FORMS[form](contigs))
    if form == "indexed.fa":
        path.with_suffix(".fa.fai").write_bytes(fasta(contigs, 5)[1])
    return Genome(path, cache_dir=folder / "unpacked")


def padded(bases, start, end):
    return "".join(bases[i] if 0 <= i < len(bases) else "N" for i in range(start, end))
