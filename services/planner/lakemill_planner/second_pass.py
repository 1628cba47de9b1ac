"""Renders and binds the nodes one by one, parents first, so that a template can ask for its parents' columns.

Every node arrives rendered once already, with no adapter, and that rendering gives its edges. For most nodes it is
also final. One whose templates asked about a table is rendered again when its turn comes, unless the answers are still
those that it was given. If one is still not known, the template stays deferred to the run.

The new rendering may have other edges, so the graph is then walked again.
"""

from lakemill_planner.bind.binder import Binder, Bound
from lakemill_planner.gather.gathering import Gathering
from lakemill_planner.graph import Graph
from lakemill_planner.nodes.hooks import created_by
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import ProjectError, Report
from lakemill_planner.render.adapter import Answers

# The second walk is the last, unless an answer led a template to a parent that comes later in the order.
_WALKS = 20


def run(nodes: list[Node], gathering: Gathering, binder: Binder, report: Report) -> tuple[Graph, dict[Node, Bound]]:
    def brought_up_to_date(node: Node, answers: Answers) -> Node:
        if answers and any(binder.describe(question) != answer for question, answer in answers.items()):
            node = gathering.render_again(node, binder)
            binder.look_up([node], graph.producers)
        return node

    for _ in range(_WALKS):
        graph = Graph(nodes, graph_report := Report())
        binder.shapes.clear()
        # What the lake has under the name of a hook's table need not be what the hook is going to make.
        made = created_by(hook for node in (*gathering.run_nodes, *nodes) for hook in node.hooks)
        graph.hook_tables.update(table for table in made if table not in graph.producers)
        binder.shapes |= dict.fromkeys(graph.hook_tables)
        binder.look_up(nodes, graph.producers)
        latest, bound = {node: node for node in nodes}, {}
        for node in graph.order:
            latest[node] = brought_up_to_date(node, node.answers)
            bound[node] = binder.bind_node(latest[node])
        # A test may ask about any model, its own included, so tests come last.
        walked, nodes = nodes, [brought_up_to_date(latest[node], latest[node].test_answers) for node in nodes]
        if nodes == walked:
            report.include(*(node.report for node in nodes), graph_report)
            report.include(*(each.report for each in bound.values()))
            for node in graph.order:
                report.include(*(binder.bind_test(test, node).report for test in graph.tests.get(node, ())))
            return graph, bound
    hint = "name each model that they may read in a `-- depends_on:` comment, and look for a cycle"
    raise ProjectError("cycle", "templates that ask for columns keep changing what they read", hint)
