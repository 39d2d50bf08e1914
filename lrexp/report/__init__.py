"""The HTML pages, plots and terminal text of runs, sweeps and checks. It needs no torch.

- `charts.py` has the colours, the axes and `Plot`. Pages draw it as SVG, and `figures.py` in matplotlib.
- `run_plots.py`, `loss_plots.py`, `sweep_plots.py` and `sweep_curves.py` say what each plot shows.
- `run_page.py`, `sweep_page.py`, `check_page.py` and `diff_page.py` each fill one of `templates/`.
- The `*wording.py` files hold the text that a page and the terminal share.
- `sweep_results.py` writes and prints everything at the end of a sweep.
"""
