// The drawer of a project's graph. Each panel loads what it shows, and only when it is opened.
import { Action } from "../parts/actions.js";
import { Drawer } from "../parts/basics.js";
import { dotted, tableName } from "../format.js";
import { startRun } from "../run/buttons.js";
import { html } from "../view.js";
import { Columns, SourceColumns } from "./columns.js";
import { Ast, Contract, Sql, Tests } from "./definition.js";
import { Overview, SourceOverview } from "./overview.js";
import { Sample } from "./sample.js";

const ROWS = ["rows", "Rows", Sample];
const MODEL_PANELS = [
  ["", "Overview", Overview],
  ["sql", "SQL", Sql],
  ["columns", "Columns", Columns],
  ["tests", "Tests", Tests],
  ["contract", "Contract", Contract],
  ["ast", "AST", Ast],
];
const sourcePanels = ({ node, result }) =>
  [
    ["", "Overview", SourceOverview],
    node.table && ["columns", "Columns", SourceColumns],
    result?.tests.length > 0 && ["tests", "Tests", Tests],
    node.table && ROWS,
  ].filter(Boolean);
// Any other name would be read as a selector's syntax.
const SELECTABLE = /^[\p{L}\p{N}_]+$/u;

export function ModelDrawer(props) {
  const { project, node, version } = props;
  const panels = node.isSource ? sourcePanels(props) : [...MODEL_PANELS, node.table && ROWS].filter(Boolean);
  const run = () => startRun(project.slug, version, { select: [node.id] });
  const canRun = version === project.current_version && node.table && SELECTABLE.test(node.id);
  return html`
    <${Drawer} title=${node.label} icon=${node.kind} panels=${panels} props=${props}
      subtitle=${dotted(node.kind, !node.isSource && node.tables.map(tableName).join(", "))}
      actions=${canRun && html`<${Action} icon="play" label="Run model" act=${run} />`} />`;
}
