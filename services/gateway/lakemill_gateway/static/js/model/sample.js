import { count, tableName } from "../format.js";
import { useLoad } from "../loading.js";
import { Section, When } from "../parts/basics.js";
import { Rows } from "../parts/rows.js";
import { Empty, Loaded } from "../parts/states.js";
import { html } from "../view.js";
import { isUnbuilt, loadRows, quoted } from "./loading.js";

const LIMIT = 50;

export const Sample = (props) =>
  props.node.tables.map(
    (table) => html`<${Section} title=${tableName(table)}><${TableSample} ...${props} table=${table} /><//>`,
  );

function TableSample({ table, result, revision }) {
  const sample = useLoad(`from ${quoted(table)} limit ${LIMIT}`, { load: loadRows, revision });
  if (isUnbuilt(sample, result)) return html`<${Empty} title="Not built yet">It has rows once a run has built it.<//>`;
  return html`
    <${Loaded} from=${sample}>
      ${({ rows, time }) => html`
        <div class="row muted">
          <span>${rows.length < LIMIT ? count(rows.length, "row") : `The first ${LIMIT} rows`}, read <${When} time=${time} /></span>
          <button class="push" onClick=${sample.reload}>Read again</button>
        </div>
        ${rows.length > 0 && html`<${Rows} rows=${rows} />`}`}
    <//>`;
}
