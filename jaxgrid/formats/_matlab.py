"""The arithmetic with which MATPOWER's case files convert their units. Nothing is executed."""

import ast
import re
from dataclasses import replace
from typing import Any

import numpy as np

from ._fields import Fields

_COLUMNS = (
    "BUS_I BUS_TYPE PD QD GS BS BUS_AREA VM VA BASE_KV ZONE VMAX VMIN",
    "GEN_BUS PG QG QMAX QMIN VG MBASE GEN_STATUS PMAX PMIN",
    "F_BUS T_BUS BR_R BR_X BR_B RATE_A RATE_B RATE_C TAP SHIFT BR_STATUS",
)
_CONSTANTS = {name: i for names in _COLUMNS for i, name in enumerate(names.split(), 1)}
_CONSTANTS |= {"pi": np.pi}
_FUNCTIONS = {"sqrt": np.sqrt, "sin": np.sin, "cos": np.cos, "tan": np.tan, "acos": np.arccos}
_OPERATORS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide}
_OPERATORS |= {ast.Pow: np.power, ast.USub: np.negative, ast.UAdd: np.positive}
_LONGEST = 200  # characters in a statement


class NotUnderstoodError(ValueError):
    """A statement is not among those that are evaluated."""


def _parsed(text: str) -> ast.stmt:
    """Return a statement in Python's syntax, with `...` for a colon that takes all rows."""
    if len(text) > _LONGEST or re.search(r"\*\*|\^[^*/+]*\^", text):  # MATLAB's ^ binds leftwards.
        raise NotUnderstoodError
    text = re.sub(r"\[[\w\s,]*\]", lambda m: str(re.findall(r"\w+", m[0])).replace("'", ""), text)
    text = re.sub(r"\(\s*:\s*,", "(...,", text).replace("^", "**")
    try:
        (statement,) = ast.parse(text.replace("=", "==").strip()).body
    except (SyntaxError, ValueError):
        raise NotUnderstoodError from None
    return statement


class Workspace:
    """Tables by their full names, such as `mpc.bus`. A number is a table of one cell."""

    def __init__(self, tables: dict[str, list[Fields]]) -> None:
        self.tables = tables

    def _place(self, node: ast.Call) -> tuple[list[Fields], Any, list[int]]:
        """Return the table, rows and columns of `table(rows, columns)`."""
        table = self.tables.get(ast.unparse(node.func))
        if not table or len(node.args) != 2 or node.keywords:
            raise NotUnderstoodError
        row, columns = node.args
        every = isinstance(row, ast.Constant) and row.value is ...
        rows = range(len(table)) if every else [self._index(row, len(table))]
        width = min(len(fields.cells) for fields in table)
        listed = columns.elts if isinstance(columns, ast.List) else [columns]
        return table, rows, [self._index(column, width) for column in listed]

    def _index(self, node: ast.expr, size: int) -> int:
        value = self._value(node)
        if value.size != 1 or value.item() not in range(1, size + 1):
            raise NotUnderstoodError
        return int(value.item()) - 1

    def _value(self, node: ast.expr) -> np.ndarray:
        name = ast.unparse(node)
        match node:
            case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                return np.array(float(number))
            case ast.Name() | ast.Attribute() if name in self.tables:
                if [len(fields.cells) for fields in self.tables[name]] == [1]:
                    return np.array(self.tables[name][0].real(0, name))
            case ast.Name() if name in _CONSTANTS:
                return np.array(float(_CONSTANTS[name]))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._value(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                a, b = self._value(left), self._value(right)
                # Between columns, MATLAB's * / and ^ are those of matrices.
                if (b.size == 1 and (a.size == 1 or type(op) is not ast.Pow)) or (
                    a.size == 1 and type(op) in (ast.Add, ast.Sub, ast.Mult)
                ):
                    return _OPERATORS[type(op)](a, b)
            case ast.Call(ast.Name(function), [argument], []) if function in _FUNCTIONS:
                return _FUNCTIONS[function](self._value(argument))
            case ast.Call():
                table, rows, columns = self._place(node)
                return np.array([[table[i].limit(j, name) for j in columns] for i in rows])
        raise NotUnderstoodError

    def _checked(self, node: ast.expr) -> np.ndarray:
        try:
            with np.errstate(all="raise", under="ignore"):
                return self._value(node)
        except FloatingPointError:
            raise NotUnderstoodError from None

    def number(self, text: str) -> str:
        """Return an expression's value as text."""
        statement = _parsed(text)
        if (
            not isinstance(statement, ast.Expr)
            or (value := self._checked(statement.value)).size != 1
        ):
            raise NotUnderstoodError
        return repr(value.item())

    def change_columns(self, text: str) -> None:
        """Evaluate `table(rows, columns) = expression`."""
        match _parsed(text):
            case ast.Expr(ast.Compare(ast.Call() as target, [ast.Eq()], [source])):
                (table, rows, columns), value = self._place(target), self._checked(source)
            case _:
                raise NotUnderstoodError
        if value.size != 1 and value.shape != (len(rows), len(columns)):
            raise NotUnderstoodError
        for i, new in zip(rows, np.broadcast_to(value, (len(rows), len(columns))), strict=True):
            changed = dict(zip(columns, map(repr, new.tolist()), strict=True))
            table[i] = replace(table[i], cells=[changed.get(*x) for x in enumerate(table[i].cells)])
