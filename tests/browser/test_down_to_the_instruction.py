"""From a loop to its instructions, and to its share of the time, in real JupyterLab."""

import re

import pytest
from playwright.sync_api import expect
from screen import button, open_tab, region

SLOW = [
    pytest.param(w, marks=pytest.mark.slow) for w in ("softmax:256,512", "harris_corners:small")
]


@pytest.mark.parametrize("workload", ["matmul:128,128,128", *SLOW])
def test_a_loop_shows_its_instructions_and_its_measured_share(lab, page, workload):
    search = f'import ansor_explorer as ax\nax.tune("{workload}", trials=1, seed=0, progress=False)'
    lab.notebook(page, f"{workload.partition(':')[0]}-code.ipynb", search).run(0)
    explorer = page.locator(".ax")
    program = open_tab(explorer, "Program", "Code")
    program.get_by_role("tab", name="Assembly").click()
    expect(program.locator(".ax-hot")).to_be_in_viewport()

    program.get_by_role("tab", name="Linked").click()
    nest, assembly = region(program, "Nest"), region(program, "Assembly")
    nest.locator(".ax-line-loop[data-lit]").last.click()
    expect(assembly.locator(".ax-hot[data-lit]").first).to_be_in_viewport()
    expect(
        assembly.locator("[data-lit]", has_text=re.compile("fmadd|mul|fmla")).first
    ).to_be_attached()
    for name in "Definition", "TIR":
        expect(region(program, name).locator("[data-lit]").first).to_be_attached()
    hot = assembly.locator("[data-lit]").count()
    nest.locator(".ax-line-loop").first.hover()
    expect(assembly.locator("[data-lit]")).not_to_have_count(hot)

    open_tab(explorer, "Program", "Why")
    button(program, "Profile").click()
    expect(program.get_by_text("measured side by side")).to_be_visible()
    expect(program.locator(".ax-limit")).to_contain_text("What limits it, m")
    if program.get_by_text("samples of the program counter").count():  # not on every system
        open_tab(explorer, "Program", "Loops")
        expect(program.locator(".ax-line-body .ax-taken").first).to_have_text(re.compile(r"\d+%"))
    lab.end_kernels()
