// Places nodes from left to right. Gives {boxes, edges, width, height}; `boxes` is a Map by node.
import dagre from "../../vendor/dagre/dagre.esm.js";

const CARD_HEIGHT = 84;
const GAP = { across: 56, down: 28 };
// dagre adds a hidden node wherever an edge passes a column, and its time grows faster than their number:
// a few tenths of a second at this many, and over a minute for a thousand models.
const MOST_FOR_DAGRE = 700;
// Names can be read in a layout of this size when the whole of it is on a screen.
const LEGIBLE = { width: 3600, height: 1600 };

/** Gives a function from a node to its size. All cards are as wide as the longest name needs, within bounds. */
export function cardSizes(nodes) {
  const needed = nodes.reduce((most, node) => Math.max(most, 50 + 9 * node.label.length), 196);
  return (node) => ({ width: Math.min(300, needed), height: node.isSource ? 40 : CARD_HEIGHT });
}

/** `bends(link)` gives the stretches, each `{left, right, y}`, by which an edge passes what lies in its way. */
export function layOut(nodes, sizeOf = cardSizes(nodes), isLegible = fitsScreen) {
  const columns = columnsOf(nodes);
  const links = nodes.flatMap((to) => to.parents.filter((from) => columns.has(from)).map((from) => ({ from, to })));
  const work = links.reduce((sum, { from, to }) => sum + Math.abs(columns.get(to) - columns.get(from)), nodes.length);
  const blocks = [...Map.groupBy(columns.keys(), (node) => columns.get(node)).values()];
  const tidy = work <= MOST_FOR_DAGRE && measured(routed(nodes, blocks, links, sizeOf));
  const layout = tidy && isLegible(tidy) ? tidy : measured(packed(blocks, sizeOf));
  return { ...layout, edges: links.map((link) => ({ ...link, bends: layout.bends(link) })) };
}

const fitsScreen = ({ width, height }) => width <= LEGIBLE.width && height <= LEGIBLE.height;
const most = (items, measure) => items.reduce((found, item) => Math.max(found, measure(item)), 0);
const sum = (items, measure) => items.reduce((found, item) => found + measure(item), 0);

function measured(layout) {
  const boxes = [...layout.boxes.values()];
  return { ...layout, width: most(boxes, (box) => box.x + box.width), height: most(boxes, (box) => box.y + box.height) };
}

/** Each node's column, one past its last parent's, in a Map that lists parents first. */
export function columnsOf(nodes) {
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
  // Columns of different projects may feed one another in a circle, which nothing above frees.
  const last = most([...columns.values()], Number) + 1;
  for (const node of nodes) if (!columns.has(node)) columns.set(node, last);
  return columns;
}

function routed(nodes, blocks, links, sizeOf) {
  // Between tall columns, edges are steep and need room to be told apart.
  const ranksep = Math.min(480, Math.max(GAP.across, 14 * (most(blocks, (block) => block.length) - 2)));
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ rankdir: "LR", ranksep, nodesep: GAP.down, edgesep: 16 });
  // dagre keeps nodes in plain objects, where a model named "constructor" would be found before it is added.
  const keys = new Map(nodes.map((node, index) => [node, `n${index}`]));
  for (const node of nodes) graph.setNode(keys.get(node), { ...sizeOf(node) });
  for (const { from, to } of links) graph.setEdge(keys.get(from), keys.get(to), {});
  dagre.layout(graph);
  const placed = nodes.map((node) => graph.node(keys.get(node)));
  const byColumn = Map.groupBy(placed, ({ x }) => x);
  const box = ({ x, y, width, height }) => ({ x: x - width / 2, y: y - height / 2, width, height });
  const stretch = ({ x, y }) => {
    const reach = most(byColumn.get(x) ?? [], ({ width }) => width / 2);
    return { left: x - reach, right: x + reach, y };
  };
  return {
    boxes: new Map(nodes.map((node, index) => [node, box(placed[index])])),
    // Between its ends, an edge's points lie by turns in a gap and in a column that it passes.
    bends: ({ from, to }) =>
      graph
        .edge(keys.get(from), keys.get(to))
        ?.points.slice(1, -1)
        .filter((_, index) => index % 2)
        .map(stretch),
  };
}

/** Gives the whole about the shape of a screen: a tall column is wrapped into a block, and a long row into lines. */
function packed(blocks, sizeOf) {
  const pitch = (node) => Math.max(CARD_HEIGHT, sizeOf(node).height) + GAP.down;
  const area = sum(blocks.flat(), (node) => pitch(node) * (sizeOf(node).width + GAP.across));
  const shapes = blocks.map((nodes) => {
    const across = Math.min(nodes.length, Math.ceil(sum(nodes, pitch) / Math.sqrt(area / 1.7)));
    const rows = Math.ceil(nodes.length / across);
    const cell = { width: most(nodes, (node) => sizeOf(node).width) + GAP.across, height: most(nodes, pitch) };
    const width = Math.ceil(nodes.length / rows) * cell.width - GAP.across;
    return { nodes, rows, cell, width, height: rows * cell.height, gap: GAP.across * Math.min(across, 3) };
  });
  const length = sum(shapes, (shape) => shape.width + shape.gap);
  const lineHeight = most(shapes, (shape) => shape.height) + GAP.down;
  const lines = length > LEGIBLE.width ? Math.max(1, Math.floor(Math.sqrt(length / lineHeight / 1.7))) : 1;
  const boxes = new Map();
  const level = (node) => {
    const placed = node.parents.filter((parent) => boxes.has(parent));
    return sum(placed, (parent) => boxes.get(parent).y) / (placed.length || 1);
  };
  let [left, top] = [0, 0];
  for (const { nodes, rows, cell, width, height, gap } of shapes) {
    if (left >= length / lines) [left, top] = [0, top + lineHeight];
    const block = { left, right: left + width };
    const across = Math.ceil(nodes.length / rows);
    const byParents = nodes.map((node) => [level(node), node]).sort(([one], [other]) => one - other);
    byParents.forEach(([, node], index) => {
      const middle = top + (lineHeight - height) / 2 + (Math.floor(index / across) + 0.5) * cell.height - GAP.down;
      const size = sizeOf(node);
      const lane = middle - cell.height / 2;
      boxes.set(node, { x: left + (index % across) * cell.width, y: middle - size.height / 2, ...size, block, lane });
    });
    left += width + gap;
  }
  const bends = ({ from, to }) => [...wayOut(boxes.get(from)), ...wayIn(boxes.get(to))];
  return { boxes, bends, isPacked: true };
}

// An edge leaves and enters a packed block by the lane above a row, so that it seems to touch no other card.
const along = (y, left, right) => (left < right ? [{ left, right, y }] : []);
export const wayOut = ({ x, width, block, lane }) => along(lane, x + width + GAP.across, block?.right);
export const wayIn = ({ x, block, lane }) => along(lane, block?.left, x - GAP.across);

/** An edge between two boxes: curves in the gaps, and straight lines past the columns between. */
export function pathOf(from, bends, to) {
  let [x, y] = [from.x + from.width, from.y + from.height / 2];
  const [endX, endY] = [to.x - 9, to.y + to.height / 2];
  let path = `M${x} ${y}`;
  const curveTo = (toX, toY) => `C${(x + toX) / 2} ${y} ${(x + toX) / 2} ${toY} ${toX} ${toY}`;
  const arrowhead = "h7m-5 -4l5 4l-5 4";
  if (endX < x) {
    const [lane, turn] = [to.y - GAP.down, GAP.across / 2];
    const back = `C${x + turn} ${y} ${x + turn} ${lane} ${x} ${lane}H${endX}`;
    return `${path}${back}C${endX - turn} ${lane} ${endX - turn} ${endY} ${endX} ${endY}${arrowhead}`;
  }
  for (const bend of bends) {
    path += `${curveTo(bend.left, bend.y)}H${bend.right}`;
    [x, y] = [bend.right, bend.y];
  }
  return path + curveTo(endX, endY) + arrowhead;
}
