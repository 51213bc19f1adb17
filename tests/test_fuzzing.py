"""Whatever a file holds, reading it gives a model or a `ppl.Error`. `PPL_FUZZ_SEEDS=0:5000` tries more of each kind."""

# ruff: noqa: SIM905
import functools
import io
import json
import os
import random
import re
import warnings

import numpy as np
import pytest
import sample_posteriors
from conftest import ROOT
from generator import RandomModel
from sample_files import NET, RECORDS, ROWS, SAME, STEPS, VALUES, XDSL, XMLBIF

import ppl
from ppl.data.files.loading import read_array, read_table
from ppl.errors import Source
from ppl.syntax import tree
from ppl.syntax.parser import parse

SEEDS = range(*map(int, os.environ.get("PPL_FUZZ_SEEDS", "0:150").split(":")))
TOKEN = re.compile(r'"[^"\n]*"|\d+(?:\.\d+)?|\w+|[^\S\n]+|.', re.S)
ODD = {
    "number": "0 1 2 -1 0.5 -0 1e999 1e-999 1e308 1e18 4294967296 99999999999999999999 inf nan 1_0 ٣ ² 007".split()
    + ["9" * 5000],
    "word": "missing true first last _ inf NA null size sum Table bool real table default é ﬁ ① `` `a`".split(),
    "text": ['""', '" "', '"1"', '"NA"', '"\\ud800"', '"\\u0000"', '"a\\nb"', '"`"', '"\\"'],
    "mark": [*"()[]{}<>,;:|=~+-*/^%#&'\"\\\n\r\t\0\x85\u2028\ufeff", "..", " . ", "[]", "{}", "[:]", "/*", "//"],
}
VALUES_IN_MODELS = (
    '0 1 -1 2 0.5 1e18 1e999 missing true first last _ "a" [1] [0,1] [[1,0],[0,1]] ["a",1] {1,2} {"a":1} 1..0 0..1e9 '
    "real positive bool count simplex[2] vector[0] covariance[2] Flat() Table() Dirichlet(1)"
).split()
FORMS = (
    "@[@]; @[@, @]; @[:]; @[:, @]; [@, @]; {@, @}; {@: @}; (@ + @); (@ - 1); (@ * @); (@ / @); (@ % @); (@ ^ @); "
    "(@ . @); (@ == @); (@ < @); (@ and @); (not @); (@ in @); (@..@); (if @ then @ else @); sum(@ for k in @); "
    "max(@ for k where @); (match @ { @: @, _: @ }); Table(@) { _: @ }; Table(@); real(@, @); Normal(@, variance=@)"
).split("; ")
CALLS = [
    f"{name}({', '.join('@' * int(count))})"
    for name, count in re.findall(
        r"(\w+):(\d)",
        "exp:1 log:1 floor:1 sum:1 mean:1 max:2 any:1 logsumexp:1 softmax:1 cumsum:1 outer:2 transpose:1 diag:1 "
        "trace:1 solve:2 inverse:1 cholesky:1 det:1 eye:1 zeros:1 ones:2 size:1 logpdf:2 logcdf:2 Bernoulli:1 "
        "Categorical:1 DiscreteUniform:1 Binomial:2 Poisson:1 Normal:2 Uniform:2 MvNormal:2 Dirichlet:1 "
        "Multinomial:2 Wishart:2 LKJ:1 NoisyOr:3 MarkovChain:2 RandomWalk:2",
    )
]
LINES = [
    "\n" + line
    for line in "observe @; observe @ = @; observe factor @; observe @ where @; query @; query P(@ | @); query E(@); "
    "factor @; require @; var q: @; q: @ ~ @; q[@] = @; param q: @ = @; data q[i] = @; plate i in @; domain D = @; "
    "def f(a) = @".split("; ")
]
BIF = """network "n" { property a = "b;"; }
variable a { type discrete [ 2 ] { yes, no }; }  // a comment
variable "b c" { type discrete [ 3 ] { <5, "5 - 12", 12+ }; }
variable d { type discrete [ 2 ] { 0 1 }; }
probability ( a ) { table 0.3, 0.7; }
probability ( "b c" a ) { table 0.2 0.1 0.5 0.1 0.3 0.8; }
probability ( d | a, "b c" ) { (yes, <5) 0.5, 0.5; /* the rest */ default 1, 0; }
"""
ORIGINALS = """<property id="ppl_names">{"name": "c", "states": {"on": "on", "off": "off"}}</property></cpt>\n<noisy"""
MARKOV = "MARKOV\n3\n2 2 3\n3\n1 0\n2 1 2\n0\n2 0.4 0.6\n6 1 2 0 4 5 6\n1 2.5\n"
BAYES = "BAYES\n2\n2 2\n2\n1 0\n2 0 1\n2 0.4 0.6\n4 0.1 0.9 1 0\n"
KEYED = "data y[s, t] by who, day\n" + STEPS.replace("[", "[s, ")
LONG = "who;day;y\na;30/01/2024;1\na;31/01/2024;0\n;;\nb;30/01/2024;NA\nb;31/01/2024;1\n"


def models():
    pages = "".join(path.read_text("utf-8") for path in sorted(ROOT.glob("docs/*.md")))
    files = sorted([*ROOT.glob("examples/*.ppl"), *ROOT.glob("tests/errors/*.ppl")])
    return [
        *re.findall(r"```ppl\n(.*?)```", pages, re.S),
        *[re.sub(r"#.*", "", path.read_text("utf-8")) for path in files],
        *[with_inputs(RandomModel(seed)) for seed in range(40)],
    ]


def with_inputs(model):
    return model.text.replace("data g[i]; data u[t]", "data g[i] = {g}; data u[t] = {u}".format(**model.inputs))


def npy(array):
    np.save(out := io.BytesIO(), array)
    return out.getvalue()


SAMPLES = {
    "a.ppl": models(),
    "a.bif": [BIF],
    "a.xmlbif": [XMLBIF, '<?xml version="1.0" encoding="UTF-8"?><!DOCTYPE BIF [<!ELEMENT BIF ANY>]>' + XMLBIF],
    "a.net": [NET, NET.replace("number", "interval").replace("2.5", "2 3"), f"class C {{ {NET} }}"],
    "a.xdsl": [XDSL, XDSL.replace("</cpt>\n<noisy", ORIGINALS)],
    "a.uai": [MARKOV, BAYES],
    "a.uai.evid": ["2 0 1 1 0\n", "1\n1 1 1\n"],
    "a.csv": [text for name, text in SAME.items() if name.endswith(".csv")] + [LONG] * 5,
    "a.txt": [SAME["r.txt"], SAME["aligned.txt"], "# a b\n1 2.5\n3 4\n"],
    "a.json": [*map(json.dumps, [VALUES, RECORDS, {"y": {"a": {"1": 1}}}, [[1, 2], [3, None]]]), SAME["split.json"]],
    "a.jsonl": [SAME["rows.jsonl"]],
    "a.npz": [SAME["arrays.npz"]],
    "a.npy": [npy(np.eye(2)), npy(np.array(["a", "b"])), npy(np.zeros(2, [("y", "f8"), ("n", "M8[D]")]))],
}


def kind(token):
    return "number" if token[0].isdigit() else "word" if token[0].isalpha() else "text" if token[0] == '"' else "mark"


def mutated(rng, samples):
    """A sample with a few edits. Most keep a token's kind, so that they reach past the syntax."""
    sample, other = (x.decode("latin-1") if isinstance(x, bytes) else x for x in rng.choices(samples, k=2))
    tokens = TOKEN.findall(sample)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        n = rng.choice([n for n, token in enumerate(tokens) if token.strip(" ")] or [0])
        old, run = (tokens or ["a"])[n], tokens[n : n + rng.choice([1, 2, 3, 8])]
        alike = [x for x in TOKEN.findall(rng.choice([sample, other])) if kind(x) == kind(old)] or [old]
        edits = [
            (4, 1, [rng.choice(alike)]),
            (4, 1, [rng.choice(ODD[kind(old)])]),
            (1, rng.randrange(2), [rng.choice(rng.choice([*ODD.values()]))]),
            (1, 1, rng.choice([["[", old, "]"], ["{", old, "}"], ["-", old], [old, "[", "0", "]"]])),
            (1, 0, [*TOKEN.findall(rng.choice(other.split("\n"))), "\n"] if old == "\n" else run),
            (2, len(run), []),
            (0.3, 0, run * rng.choice([40, 1500])),
            (0.2, len(tokens), []),
        ]
        _, cut, new = rng.choices(edits, [edit[0] for edit in edits])[0]
        tokens[n : n + cut] = new
    return "".join(tokens).encode("latin-1" if isinstance(samples[0], bytes) else "utf-8", "replace")


def grafted(rng, samples):
    """A model with some of its expressions replaced, which keeps its syntax right."""
    text, other = rng.choices(samples, k=2)
    if not (own := expressions(text)):
        return text.encode()

    def piece(depth):
        if depth and rng.random() < 0.5:
            return re.sub("@", lambda _: piece(depth - 1), rng.choice(rng.choice([FORMS, CALLS])))
        found = rng.choice([own, own, own, expressions(other), []])
        return rng.choice(found).text if found else rng.choice(VALUES_IN_MODELS)

    end = len(text)
    for span in sorted(rng.choices(own, k=rng.choice([1, 1, 2])), reverse=True):
        if span.end <= end:
            new = (
                piece(2) if rng.random() < 0.6 else rng.choice(FORMS).replace("@", span.text, 1).replace("@", piece(0))
            )
            text, end = text[: span.start] + new + text[span.end :], span.start
    return (text + re.sub("@", lambda _: piece(1), rng.choice(LINES)) * (rng.random() < 0.2)).encode()


@functools.cache
def expressions(text):
    try:
        nodes = [node for line in parse(Source("", text)) for node in tree.walk(line) if isinstance(node, tree.Expr)]
    except ppl.Error:
        return []
    return [node.span for node in nodes if node.span.text.count("(") == node.span.text.count(")")]


def read(path, seed):
    """The seed chooses how data is bound: as one array, as cases, or by its columns."""
    if path.suffix == ".evid":
        path.with_suffix("").write_text(MARKOV)
        return ppl.load(path.with_suffix(""))
    if path.suffix in (".ppl", ".bif", ".xmlbif", ".net", ".xdsl", ".uai"):
        return ppl.load(path)
    if seed % 4 == 0:
        return ppl.model(f"y[i{', j' * (seed % 8 == 0)}] ~ Normal(0, 1)").given(y=read_array(path))
    if seed % 4 == 1:
        return ppl.model(ROWS.replace("[i]", "")).cases(read_table(path))
    return ppl.model(KEYED if b"who" in path.read_bytes() else ROWS).given(read_table(path))


def outcome(name, seed, folder):
    change = grafted if name == "a.ppl" and seed % 3 else mutated
    (path := folder / name).write_bytes(change(random.Random(seed), SAMPLES[name]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ppl.ModelWarning)
        try:
            model = read(path, seed)
            (repr(model) + str(model)).encode()
        except ppl.Error as error:
            assert str(error).encode()
            return ppl.Error
    return type(model)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_gives_a_model_or_an_error(name, tmp_path):
    assert {outcome(name, seed, tmp_path) for seed in SEEDS} == {ppl.Model, ppl.Error}


def damaged(rng, content):
    """A file that is cut short, or has a bit flipped, or has a run of its bytes zeroed or taken out."""
    start = rng.randrange(len(content))
    end = start + rng.choice([1, 4, 50])
    flipped = bytes([content[start] ^ 1 << rng.randrange(8)])
    middle, rest = rng.choice([(flipped, start + 1), (flipped, start + 1), (b"", end), (bytes(end - start), end)])
    return content[:start] if rng.random() < 0.1 else content[:start] + middle + content[rest:]


@pytest.mark.parametrize("kind", ["table", "importance"])
def test_a_damaged_posterior_gives_its_answer_or_an_error(kind, tmp_path):
    post = sample_posteriors.made(kind)
    post.save(path := tmp_path / "post.npz")
    content = path.read_bytes()
    outcomes = set()
    for seed in SEEDS:
        path.write_bytes(damaged(random.Random(seed), content))
        try:
            outcomes.add(ppl.load_posterior(path).summary())
        except ppl.Error as error:
            assert str(path) in error.message
            outcomes.add(ppl.Error)
    assert outcomes == {post.summary(), ppl.Error}


WIDE = range(9000)
FOUND = [
    ("a.ppl", "a ~ Normal([0, 2 * a], 1)", "its shape rests on itself"),
    ("a.ppl", "a ~ Bernoulli(0.5); b ~ Table(a) { [0, 0]: 0.5 }", "label"),
    ("a.ppl", "def f(a) = a; b = f(1)[0]", "has 0 axes"),
    ("a.ppl", r'x = "\ud800"', "half of a character"),
    ("a.ppl", "def f(x) = Poisson(x); m = f(1)", "a distribution follows `~`"),
    ("a.ppl", "data g[i] = {[0, 0]: 0}", "label"),
    ("a.ppl", "x = eye(100000)", "more values than the limit"),
    ("a.ppl", "x = " + "[" * 40 + "1, 2" + "]" * 40, "more axes than the limit"),
    ("a.ppl", "".join(f"def f{n}(a) = f{n + 1}(a)\n" for n in range(999)) + "x = f0(1)", "no function or distribution"),
    ("a.bif", BIF.replace("0.3, 0.7", "inf, -inf"), "must be zero or more"),
    ("a.bif", BIF.replace("default", "default 0, 1; default"), "given twice"),
    ("a.uai", "BAYES 200" + " 16000000" * 200 + " 0", "`x0` has no table"),
    ("a.csv", "y;n\n" + "1" * 100_000 + "x;1\n2;1", "not a number"),
    ("a.csv", "y" + ",a" * len(WIDE) + "\n" + ",\n" * len(WIDE) + "1", "more cells than the limit"),
    ("a.json", json.dumps([{f"k{n}": 1} for n in WIDE]), "more cells than the limit"),
    ("a.json", '{"y":' * 70 + "1" + "}" * 70, "more axes than the limit"),
    ("a.json", r'{"city": ["\ud800"]}', "half of a character"),
]


@pytest.mark.parametrize(("name", "text", "message"), FOUND, ids=[f"{x[0]}: {x[2]}" for x in FOUND])
def test_an_extreme_file_is_refused_by_its_cause(name, text, message, tmp_path):
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(ppl.Error, match=message):
        read(tmp_path / name, seed=2)
