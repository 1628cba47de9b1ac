// Places nodes from left to right. Gives {boxes, edges, width, height}; `boxes` is a Map by node.
import dagre from "../../vendor/dagre/dagre.esm.js";

// All cards are as wide as the longest name needs, within bounds.
const widthFor = (nodes) =>
  Math.min(
    300,
    nodes.reduce((most, node) => Math.max(most, 50 + 8.4 * node.label.length), 196),
  );
const heightOf = (node) => (node.isSource ? 40 : 84);
const GAP = { across: 56, down: 28 };
// dagre adds a hidden node wherever an edge passes a column, and its time grows faster than their number:
// a few tenths of a second at this many, and over a minute for a thousand models.
const MOST_FOR_DAGRE = 700;

export function layOut(nodes) {
  const columns = columnsOf(nodes);
  const links = nodes.flatMap((to) => to.parents.filter((from) => columns.has(from)).map((from) => ({ from, to })));
  const work = links.reduce((sum, { from, to }) => sum + columns.get(to) - columns.get(from), nodes.length);
  const isPacked = work > MOST_FOR_DAGRE;
  const blocks = [...Map.groupBy(columns.keys(), (node) => columns.get(node)).values()];
  const { boxes, bends } = isPacked ? packed(nodes, blocks) : routed(nodes, blocks, links);
  const edges = links.map((link) => ({ ...link, path: pathOf(boxes.get(link.from), bends(link), boxes.get(link.to)) }));
  const reach = (end) => [...boxes.values()].reduce((most, box) => Math.max(most, end(box)), 0);
  return {
    boxes,
    edges,
    isPacked,
    width: reach((box) => box.x + box.width),
    height: reach((box) => box.y + box.height),
  };
}

/** Each node's column, one past its last parent's, in a Map that lists parents first. */
function columnsOf(nodes) {
  const shown = new Set(nodes);
  const awaited = new Map(nodes.map((node) => [node, node.parents.filter((parent) => shown.has(parent)).length]));
  const columns = new Map(nodes.filter((node) => !awaited.get(node)).map((node) => [node, 0]));
  // The Map is its own queue, so the parent that frees a node is its rightmost.
  for (const [node, column] of columns) {
    for (const child of node.children.filter((each) => shown.has(each))) {
      awaited.set(child, awaited.get(child) - 1);
      if (!awaited.get(child)) columns.set(child, column + 1);
    }
  }
  return columns;
}

const tallest = (blocks) => blocks.reduce((most, block) => Math.max(most, block.length), 0);

function routed(nodes, blocks, links) {
  const width = widthFor(nodes);
  // Between tall columns, edges are steep and need room to be told apart.
  const ranksep = Math.min(480, Math.max(GAP.across, 14 * (tallest(blocks) - 2)));
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ rankdir: "LR", ranksep, nodesep: GAP.down, edgesep: 16 });
  // dagre keeps nodes in plain objects, where a model named "constructor" would be found before it is added.
  const keys = new Map(nodes.map((node, index) => [node, `n${index}`]));
  for (const node of nodes) graph.setNode(keys.get(node), { width, height: heightOf(node) });
  for (const { from, to } of links) graph.setEdge(keys.get(from), keys.get(to), {});
  dagre.layout(graph);
  const box = ({ x, y, width, height }) => ({ x: x - width / 2, y: y - height / 2, width, height });
  return {
    boxes: new Map(nodes.map((node) => [node, box(graph.node(keys.get(node)))])),
    // Between its ends, an edge's points lie by turns in a gap and in a column that it passes.
    bends: ({ from, to }) =>
      graph
        .edge(keys.get(from), keys.get(to))
        .points.slice(1, -1)
        .filter((_, index) => index % 2),
  };
}

/** For large graphs: each column is wrapped into a block, so that the whole has about the shape of a screen. */
function packed(nodes, blocks) {
  const width = widthFor(nodes);
  const rows = Math.min(tallest(blocks), Math.ceil(Math.sqrt((nodes.length * width) / 200)));
  const boxes = new Map();
  const level = (node) => {
    const placed = node.parents.filter((parent) => boxes.has(parent));
    return placed.reduce((sum, parent) => sum + boxes.get(parent).y, 0) / (placed.length || 1);
  };
  let left = 0;
  for (const block of blocks) {
    const across = Math.ceil(block.length / rows);
    const top = (rows - Math.ceil(block.length / across)) / 2;
    const byParents = block.map((node) => [level(node), node]).sort(([one], [other]) => one - other);
    byParents.forEach(([, node], index) => {
      const x = left + (index % across) * (width + GAP.down);
      const middle = (top + Math.floor(index / across) + 0.5) * (heightOf({}) + GAP.down);
      boxes.set(node, { x, y: middle - heightOf(node) / 2, width, height: heightOf(node) });
    });
    left += across * (width + GAP.down) + GAP.across * Math.min(across, 4);
  }
  return { boxes, bends: () => [] };
}

/** Curves in the gaps, and straight lines through the columns between. */
function pathOf(from, bends, to) {
  let [x, y] = [from.x + from.width, from.y + from.height / 2];
  let path = `M${x} ${y}`;
  const curveTo = (endX, endY) => `C${(x + endX) / 2} ${y} ${(x + endX) / 2} ${endY} ${endX} ${endY}`;
  for (const bend of bends) {
    path += `${curveTo(bend.x - from.width / 2, bend.y)}h${from.width}`;
    [x, y] = [bend.x + from.width / 2, bend.y];
  }
  const arrowhead = "h7m-5 -4l5 4l-5 4";
  return path + curveTo(to.x - 9, to.y + to.height / 2) + arrowhead;
}
