"""Draw live.svg from a run of the demo: `python docs/images/live.py`."""

import re
from datetime import UTC, datetime
from io import StringIO
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI

from oppscore.app.demo import in_process
from oppscore.cli.board import Board
from oppscore.cli.demo import DEALS
from oppscore.cli.live import render, update
from oppscore.simulation.crm import Simulation

board = Board()
for batch in in_process(Simulation(DEALS, now=datetime.now(UTC)), rate=20, count=120):
    for score in batch:
        board.add(*update(*score))
console = Console(file=StringIO(), record=True, width=110)
console.print(render(board, "oppscore demo", height=22))
picture = console.export_svg(title="oppscore demo", theme=MONOKAI, unique_id="live")
# Rich links to a web font, and the picture should fetch nothing.
picture = re.sub(r"\s*(@font-face \{.*?\}|<!--.*?-->)", "", picture, flags=re.DOTALL)
Path(__file__).with_suffix(".svg").write_text(picture, "utf-8")
