"""``steadysvd lsa index`` and ``steadysvd lsa search``."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from cyclopts import App, Parameter

from steadysvd import formats
from steadysvd._core.options import validate_integer
from steadysvd._utils.messages import format_count
from steadysvd.cli import output
from steadysvd.cli.errors import prefix_errors
from steadysvd.cli.options import (
    DEFAULT_READ_OPTIONS,
    Flag,
    Integer,
    Json,
    Plot,
    Reading,
    check_archive,
    check_output_path,
    check_plot,
)
from steadysvd.cli.output_options import DEFAULT_OUTPUTS, Outputs
from steadysvd.text.index import Index

if TYPE_CHECKING:
    from steadysvd.text.building import IndexOptions

lsa = App(name="lsa", help="Index documents by their topics, and search them.")

_PRINTED_TOPICS, _PRINTED_TERMS, _PREVIEW_CHARACTERS = 10, 8, 60
_NAMED_STOP_LISTS = {"auto": "auto", "english": "english", "none": None, "": None}


@lsa.command
def index(
    docs: Path,
    /,
    *,
    k: Integer = 100,
    weighting: Literal["log_entropy", "tfidf", "count"] = "log_entropy",
    stop_words: str = "auto",
    min_df: Integer = 1,
    column: str | None = None,
    id_column: str | None = None,
    lines: Flag = False,
    counts: Flag = False,
    json: Json = False,
    out: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    plot: Plot = None,
    reading: Reading = DEFAULT_READ_OPTIONS,
) -> None:
    """Find the topics of some documents, and write an index to search.

    Parameters
    ----------
    docs
        A directory of text files, a file with a document on each line, or a table.
    k
        The number of topics. It is lowered if there are fewer documents or terms.
    weighting
        How counts are weighted.
    stop_words
        A file of words to leave out, 'english' or 'none'. With 'auto', the function words of an
        English collection get a negligible weight.
    min_df
        Leave out the terms that are in fewer documents than this.
    column
        The table's column of texts. By default, the one with the most letters.
    id_column
        The column that names the documents. By default, the first with no repeats.
    lines
        Take each line as a document, whatever the file's suffix.
    counts
        The table holds counts, with a labelled row for each term and a column for each document.
    out
        The index file to write, usually NAME.lsa.
    """
    from steadysvd.formats.corpus import read_corpus
    from steadysvd.text import building

    stop_file = None if stop_words in _NAMED_STOP_LISTS else Path(stop_words)
    check_archive(out, [docs, stop_file], ".lsa")
    check_plot(plot, [docs, stop_file])
    words = formats.read_text(stop_file).split() if stop_file else _NAMED_STOP_LISTS[stop_words]
    k, min_df = validate_integer(k, "--k"), validate_integer(min_df, "--min-df")
    options = building.validate_index_options(k, weighting, min_df, words)
    if counts:
        result, notes = _index_table(docs, reading, options)
    else:
        corpus = read_corpus(docs, reading, column, id_column, lines)
        for destination in (out, plot):
            check_output_path(destination, corpus.paths)
        with prefix_errors(docs):
            result, notes = building.index_documents(corpus.texts, options), corpus.notes
        result = replace(
            result, labels=corpus.labels, previews=list(map(_create_preview, corpus.texts))
        )
    if out:
        result.save(out)
    if plot:
        from steadysvd.plot import canvas, spectrum

        with canvas.open_figure(plot) as figure:
            spectrum(result.values, ax=figure.add_subplot())
    if json:
        output.print_json(_create_json_fields(result, notes))
        return
    _print_topics(result, docs, notes)
    output.print_written_paths([out, plot], "" if out else "index")


def _index_table(
    path: Path, reading: formats.ReadOptions, options: "IndexOptions"
) -> tuple[Index, Any]:
    from steadysvd.estimators.counts import as_counts
    from steadysvd.estimators.tables import as_table
    from steadysvd.text.building import index_counts

    matrix = formats.read_matrix(path, reading)
    if matrix.rows is None or len({term.casefold() for term in matrix.rows}) < len(matrix.rows):
        raise ValueError(f"{path}: each row of counts must start with a distinct term")
    table = as_table(matrix.values, str(path))._replace(rows=matrix.rows, columns=matrix.columns)
    with prefix_errors(path):
        terms = [term.casefold() for term in matrix.rows]
        result = index_counts(as_counts(table).T.tocsr(), terms, options)
    return replace(result, labels=list(matrix.columns or ()) or None), matrix.notes


def _create_preview(text: str) -> str:
    start = " ".join(text[: 10 * _PREVIEW_CHARACTERS].split())
    return start if len(start) <= _PREVIEW_CHARACTERS else start[: _PREVIEW_CHARACTERS - 3] + "..."


def _create_json_fields(result: Index, notes: list[str]) -> dict[str, Any]:
    return {
        "documents": len(result.documents),
        "terms": len(result.weights),
        "weighting": result.weighting,
        "singular_values": result.values,
        "topics": [dict(terms) for terms in result.get_top_terms(_PRINTED_TERMS)],
        "notes": notes,
    }


def _print_topics(result: Index, docs: Path, notes: list[str]) -> None:
    sizes = {
        "document": len(result.documents),
        "term": len(result.weights),
        "topic": len(result.values),
    }
    size = ", ".join(format_count(count, noun) for noun, count in sizes.items())
    rows = [[value] for value in result.values[:_PRINTED_TOPICS]]
    words = [
        " ".join("-" * (weight < 0) + term for term, weight in terms)
        for terms in result.get_top_terms(_PRINTED_TERMS)[:_PRINTED_TOPICS]
    ]
    table = output.format_table(rows, columns=["strength"], corner="topic", number_format=".3f")
    output.print_lines(
        f"{docs}: {'; '.join([size, *notes])}", *_append_remarks(table, ["terms", *words])
    )


def _append_remarks(table: str, remarks: list[str]) -> list[str]:
    """Return a table's lines, each followed by a text that is too long for a cell."""
    pairs = zip(table.split("\n"), map(output.escape_control_characters, remarks), strict=True)
    return [f"{line}  {remark}".rstrip() for line, remark in pairs]


@lsa.command
def search(
    index: Path, /, *query: str, top: Integer = 10, outputs: Outputs = DEFAULT_OUTPUTS
) -> None:
    """List the documents nearest to a query.

    Parameters
    ----------
    index
        A file that lsa index wrote.
    query
        The words to look for.
    top
        The number of documents to list.
    """
    outputs.check_paths([index])
    validate_integer(top, "--top")
    stored = Index.load(index)
    with prefix_errors(index):
        counts, unknown = stored.count_query(" ".join(query))
        hits = stored.search(counts, top)
    labels = [stored.labels[i] if stored.labels else str(i) for i, _ in hits]
    texts = [stored.previews[i] if stored.previews else "" for i, _ in hits]
    scores = np.array([[score] for _, score in hits])
    written = outputs.write_arrays({"score": formats.Matrix(scores, labels, ["score"])})
    if outputs.json:
        results = [
            {"index": i, "label": label, "score": score, "text": text}
            for (i, score), label, text in zip(hits, labels, texts, strict=True)
        ]
        output.print_json({"results": results, "unknown": unknown})
        return
    # A label may be a long path, which a cell would cut short.
    table = output.format_table(scores, None, ["score"], number_format=".3f", max_rows=top)
    width = max(map(len, labels))
    remarks = (f"{label:{width}}  {text}" for label, text in zip(labels, texts, strict=True))
    output.print_lines(*_append_remarks(table, ["document", *remarks]))
    if unknown:
        output.print_lines(f"not in the index: {' '.join(unknown)}")
    output.print_written_paths(written)
