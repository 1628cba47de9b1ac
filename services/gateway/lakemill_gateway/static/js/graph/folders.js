// Lays a graph out by folder. A closed folder is one card, and an open one a frame around a layout of its own.
import { params, withParams } from "../address.js";
import { cardSizes, columnsOf, layOut, wayIn, wayOut } from "./layout.js";

const FRAME = { side: 24, top: 64 };
// No path holds this.
const SEPARATOR = "//";

/** The names of the open folders, the last opened last. */
export const openFolders = () => params().open?.split(SEPARATOR) ?? [];
export const withOpen = (names, changes) => withParams({ open: [...new Set(names)].join(SEPARATOR), ...changes });

/** Like `layOut`, with `frames`, a Map of boxes by open folder. An edge at a closed folder stands for several. */
export function layOutByFolder(nodes, open) {
  const folders = foldersOf(nodes);
  const opened = [...folders.values()].filter((folder) => open.includes(folder.label));
  const inner = new Map(opened.map((folder) => [folder, layOut(folder.members)]));
  const closedSize = cardSizes([...folders.values()]);
  const sizeOf = (folder) => {
    const { width, height } = inner.get(folder) ?? closedSize(folder);
    if (!inner.has(folder)) return { width, height };
    return { width: Math.max(width, closedSize(folder).width) + 2 * FRAME.side, height: height + FRAME.top + FRAME.side };
  };
  // The folders keep their order as one opens, however large it is.
  const outer = layOut([...folders.values()], sizeOf, opened.length ? () => true : undefined);
  const layout = { ...outer, boxes: new Map(), frames: new Map(), edges: [] };
  for (const [folder, box] of outer.boxes) {
    (inner.has(folder) ? layout.frames : layout.boxes).set(folder, box);
    if (inner.has(folder)) addShifted(layout, inner.get(folder), box.x + FRAME.side, box.y + FRAME.top);
  }
  const shown = (node) => (layout.boxes.has(node) ? node : folders.get(node.folder));
  const drawn = new Set();
  for (const child of nodes) {
    for (const parent of child.parents.filter((each) => each.folder !== child.folder)) {
      const [from, to] = [shown(parent), shown(child)];
      const between = { from: folders.get(parent.folder), to: folders.get(child.folder) };
      const key = JSON.stringify([from.id, to.id]);
      if (drawn.has(key)) continue;
      drawn.add(key);
      const [out, into] = [from.members ? [] : wayOut(layout.boxes.get(from)), to.members ? [] : wayIn(layout.boxes.get(to))];
      layout.edges.push({ from, to, bends: [...out, ...(outer.bends(between) ?? []), ...into] });
    }
  }
  return layout;
}

/** By name. Folders may read one another in a circle, so only links from an earlier folder decide their places. */
function foldersOf(nodes) {
  const columns = columnsOf(nodes);
  const depth = (members) => members.reduce((sum, node) => sum + columns.get(node), 0) / members.length;
  const folders = new Map();
  const byDepth = [...Map.groupBy(nodes, (node) => node.folder)].sort(([, one], [, other]) => depth(one) - depth(other));
  for (const [label, members] of byDepth) {
    const read = new Set(members.flatMap((node) => node.parents).map((parent) => folders.get(parent.folder)));
    const folder = { id: SEPARATOR + label, label, members, parents: [...read].filter(Boolean), children: [] };
    for (const parent of folder.parents) parent.children.push(folder);
    folders.set(label, folder);
  }
  return folders;
}

function addShifted(layout, { boxes, edges }, x, y) {
  const shifted = (stretch) => ({ left: stretch.left + x, right: stretch.right + x, y: stretch.y + y });
  for (const [node, box] of boxes) {
    const [block, lane] = [box.block && shifted(box.block), box.lane + y];
    layout.boxes.set(node, { ...box, x: box.x + x, y: box.y + y, block, lane });
  }
  for (const edge of edges) layout.edges.push({ ...edge, bends: edge.bends.map(shifted) });
}
