"""A child works whenever it was forked."""

from pathlib import Path

import hf_dnatok
from tests.runtime.helpers import python

CALLS = """
    import os, sys, threading, time, warnings, hf_dnatok
    warnings.simplefilter("ignore")
    rows = ["GATTACA" * 300, "acgtN" * 9000, "é"] * 6

    def calls(tok):
        batch = tok(rows, padding=True, truncation=True, max_length=99, return_tensors="np")
        ids = tok(rows[:1] * 2, reverse_complement=[True, False], return_soft_mask=True)["input_ids"]
        tok.encode_flat(b"ACGT"), tok.encode_windows(rows[0], 16)
        tok.pad({"input_ids": ids}, return_tensors="np")
        texts = tok("ACGT").tokens(), tok.batch_decode(ids), tok.decode_sequence(ids)
        return batch.word_ids(0), texts, tok.explain().kernel
"""


def test_a_fork_at_any_moment_of_another_threads_first_calls(folder_of):
    script = """
        import signal
        tok = hf_dnatok.DNATokenizerFast.from_pretrained(sys.argv[1])
        thread = threading.Thread(target=calls, args=[tok])
        thread.start()
        children = []
        while len(children) < 3 or (thread.is_alive() and len(children) < 6):
            time.sleep(0.01)
            if not (pid := os.fork()):
                signal.alarm(120)
                os.write(1, f"{hash(repr(calls(tok)))}\\n".encode())
                os._exit(0)
            children.append(pid)
        thread.join()
        assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * len(children)
        print(hash(repr(calls(tok))))
    """
    script = CALLS + script.replace("\n    ", "\n")
    answers = python(script, folder_of("bpe"), wait=True, TOKENIZERS_PARALLELISM="false").stdout.split()
    assert len(answers) > 3 and len(set(answers)) == 1


def test_calls_import_nothing_while_a_fork_could_happen(folder_of):
    script = """
        from hf_dnatok.runtime.threads import _no_fork
        tok = hf_dnatok.DNATokenizerFast.from_pretrained(sys.argv[1])

        class Watch:
            def find_spec(name, *_):
                if not _no_fork()._is_owned():
                    print(name)

        sys.meta_path.insert(0, Watch)
        tok(rows), tok.encode_flat(rows), calls(tok), hf_dnatok.read_sequences, hf_dnatok.Genome
    """
    assert python(CALLS + script.replace("\n    ", "\n"), folder_of("bpe")).stdout == ""


def test_nothing_takes_the_lock_of_cached_property():
    sources = Path(hf_dnatok.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "functools.cached_property" in path.read_text()] == []
