// From models to the nodes of a graph: {id, label, kind, isSource, folder, table, tables, parents, children}.
// `table` is the first of `tables`; only a Python model has several.
import { tableName } from "../format.js";

// The name of a source that has checks, and so has a step, starts with this.
const SOURCE = "source:";

export function sourceId(ref) {
  return SOURCE + (ref.kind === "table" ? tableName(ref.table) : ref.raw);
}

/** A Map by id. */
export function graphOf(models) {
  const nodes = new Map(models.map((model) => [model.name, modelNode(model)]));
  // Table names match whatever their case.
  const sources = new Map(
    [...nodes.values()].filter((node) => node.isSource).map((node) => [node.id.toLowerCase(), node]),
  );
  for (const model of models) {
    const node = nodes.get(model.name);
    const parents = model.parents.filter((edge) => edge.origin !== "test").map((edge) => nodes.get(edge.parent));
    for (const ref of model.source_refs.filter((each) => !each.internal && each.kind !== "function")) {
      const id = sourceId(ref);
      const key = ref.kind === "file" ? id : id.toLowerCase();
      if (!sources.has(key)) sources.set(key, sourceNode(id, ref));
      parents.push(sources.get(key));
    }
    node.parents = [...new Set(parents)].filter((parent) => parent && parent !== node);
    for (const parent of node.parents) parent.children.push(node);
  }
  for (const source of sources.values()) nodes.set(source.id, source);
  return nodes;
}

function modelNode({ name, path, step }) {
  if (step.materialization === "source") return sourceNode(name, { kind: "table" });
  const tables = step.outputs.map((output) => output.target);
  const folder = path.slice(0, Math.max(0, path.lastIndexOf("/"))).replace(/^models\//, "") || "Top folder";
  const kind = step.materialization;
  return { id: name, label: name, kind, folder, table: tables[0], tables, parents: [], children: [] };
}

function sourceNode(id, ref) {
  const label = id.slice(SOURCE.length);
  const dot = label.indexOf(".");
  const table =
    ref.kind === "table" ? (ref.table ?? { schema: label.slice(0, dot), name: label.slice(dot + 1) }) : null;
  return {
    id,
    label,
    kind: ref.kind === "file" ? "file" : "source",
    isSource: true,
    folder: "Sources",
    table,
    tables: table ? [table] : [],
    parents: [],
    children: [],
  };
}

/** The node, and what lies at most `depth` edges upstream or downstream of it. */
export function around(node, depth) {
  const found = new Set([node]);
  for (const side of ["parents", "children"]) {
    let frontier = [node];
    for (let step = 0; step < depth && frontier.length; step++) {
      frontier = [...new Set(frontier.flatMap((each) => each[side]))].filter((each) => !found.has(each));
      for (const each of frontier) found.add(each);
    }
  }
  return [...found];
}
