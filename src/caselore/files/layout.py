"""Where a table is on a sheet: its header, a row of units, and the columns that are its own."""

from collections import Counter
from itertools import groupby

from caselore.files.values import Row, classify, count_values, to_text


def find_header(top: list[Row]) -> Row:
    """The first row that is about as wide as the table, and is not a title or a remark."""
    filled = sorted(sum(map(bool, cells)) for _, cells in top)
    usual_width = filled[len(filled) * 3 // 4]
    for line, cells in top:
        names = [cell for cell in cells if cell]
        is_remark = names[0].endswith(":") or names[0].startswith("# ") or count_values(names) > 0
        if len(names) >= usual_width or (2 * len(names) > usual_width and not is_remark):
            return line, cells
        # A header that leaves columns unnamed is still the header if the next row is data.
        following = next((row for number, row in top if number > line), [])
        if len(names) > 1 and not is_remark and count_values(following) and sum(map(bool, following)) >= usual_width:
            return line, cells
    return top[0]


def main_block(top: list[Row], header_line: int) -> slice | None:
    """The columns of the table, if empty columns part it from blocks that are plainly not more of its columns."""
    rows = [cells for line, cells in top if line >= header_line]
    heights = Counter(index for cells in rows for index, cell in enumerate(cells) if cell)
    runs = (list(run) for is_used, run in groupby(range(max(heights) + 1), heights.__contains__) if is_used)
    blocks = [slice(run[0], run[-1] + 1) for run in runs]
    if len(blocks) < 2:
        return None
    used_rows = [{index for index, cells in enumerate(rows) if any(cells[block])} for block in blocks]
    sizes = [sum(heights[index] for index in range(block.start, block.stop)) for block in blocks]
    main = sizes.index(max(sizes))

    def belongs(block: int) -> bool:
        """A block of columns has its names in the header row, and goes on about as far down as the table."""
        has_names = all(rows[0][blocks[block]]) and 0 in used_rows[block]
        is_stub = used_rows[block] == {0}
        ends_early = max(used_rows[block]) < 0.8 * max(used_rows[main])
        is_solid = len(used_rows[block]) == max(used_rows[block]) + 1
        overruns = len(used_rows[block] - used_rows[main]) > 0
        return has_names and (is_stub or not ((ends_early and is_solid) or overruns))

    first = last = main
    while first > 0 and belongs(first - 1):
        first -= 1
    while last + 1 < len(blocks) and belongs(last + 1):
        last += 1
    if (first, last) == (0, len(blocks) - 1):
        return None
    return slice(blocks[first].start if first else 0, blocks[last].stop if last + 1 < len(blocks) else None)


def starts_with_units(rows: list[Row]) -> bool:
    """Whether the first row has only short labels, such as "$" or "(days)", and only above numbers and dates."""
    if len(rows) < 3:
        return False
    labels = [pair for pair in zip(rows[0][1], rows[1][1], strict=False) if classify(pair[0])[0] != "missing"]
    return (
        bool(labels)
        and all(
            len(label) <= 12 and not label[0].isdigit() and classify(label)[0] == "text" and count_values([cell])
            for label, cell in labels
        )
        and sum(map(bool, rows[1][1])) > len(labels)
    )


def is_indexed_column(top: list[Row]) -> bool:
    """Whether the rows are one named column beside an index with no name, whose header would pass for a title."""
    (_, header), *rows = top
    is_indexed = bool(rows) and all(len(cells) == 2 and cells[0].isdecimal() for _, cells in rows)
    return is_indexed and len(header) == 2 and not header[0]


def pivot_header(top: list[Row]) -> Row | None:
    """The header as one row, with its last line, if it is as pandas writes a pivot table.

    That has a row for each level of the columns' names, and then one that has only the names of the index.
    """
    rows = [cells for _, cells in top]
    depth = next((depth for depth in (2, 3) if depth + 1 < len(rows) and not any(rows[depth][-1:])), None)
    if depth is None or len({len(cells) for cells in rows[: depth + 2]}) > 1:
        return None
    n_index = rows[depth].index("")
    levels, body = [cells[n_index:] for cells in rows[:depth]], [cells[n_index:] for cells in rows[depth + 1 :]]
    # If other rows have only their first cells too, these are headings among the rows.
    if not n_index or any(rows[depth][n_index:]) or not all(map(any, body)) or not count_values(body[0]):
        return None
    # In a workbook, the name of a group of columns is only above the first.
    groups = [_fill_rightward(level) for level in levels[:-1]]
    is_grouped = all(groups[0]) and len(set(groups[0])) < len(groups[0])
    could_be_data = any(rows[0][:n_index]) and (count_values(levels[-1]) or not any(rows[1][:n_index]))
    if not is_grouped or could_be_data:
        return None
    names = [" ".join(filter(None, map(to_text, parts))) for parts in zip(*groups, levels[-1], strict=True)]
    return top[depth][0], [*rows[depth][:n_index], *names]


def _fill_rightward(cells: list[str]) -> list[str]:
    last = ""
    return [last := cell or last for cell in cells]


def two_level_header(top: list[Row]) -> Row | None:
    """The header as one row, with its last line, if it is as pandas writes columns that have two levels of names."""
    if len(top) < 3 or len({len(cells) for _, cells in top[:3]}) > 1:
        return None
    (_, upper), (lower_line, lower), (third_line, third) = top[:3]
    n_index = next(index for index, cell in enumerate(upper) if cell)
    if not n_index or any(lower[:n_index]) or not all(upper[n_index:] + lower[n_index:]) or count_values(lower):
        return None
    names = [f"{group} {name}" for group, name in zip(upper[n_index:], lower[n_index:], strict=True)]
    # The names of the index, if it has any, are on a line of their own.
    if all(third[:n_index]) and not any(third[n_index:]):
        return third_line, [*third[:n_index], *names]
    has_repeats = len(set(upper[n_index:])) < len(names)
    return (lower_line, [*upper[:n_index], *names]) if has_repeats and count_values(third[n_index:]) else None
