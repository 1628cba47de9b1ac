import { request } from "../api.js";
import { count, tableName } from "../format.js";
import { useLoad } from "../loading.js";
import { Section } from "../parts/basics.js";
import { parseExactly, Rows } from "../parts/rows.js";
import { Empty, Loaded } from "../parts/states.js";
import { html } from "../view.js";

const LIMIT = 50;

const identifier = (name) => `"${name.replaceAll('"', '""')}"`;

async function load(sql, signal) {
  return parseExactly(await (await request("POST", "/query", { body: { sql, limit: LIMIT }, signal })).text());
}

export const Sample = ({ node }) =>
  node.tables.map((table) => html`<${Section} title=${tableName(table)}><${TableSample} table=${table} /><//>`);

function TableSample({ table }) {
  const sample = useLoad(`from ${identifier(table.schema)}.${identifier(table.name)}`, { load });
  return html`
    <${Loaded} from=${sample}>
      ${(rows) =>
        rows.length
          ? html`
        <p class="muted">${rows.length < LIMIT ? count(rows.length, "row") : `The first ${LIMIT} rows`}, as the lake has them now</p>
        <${Rows} rows=${rows} />`
          : html`<${Empty} title="No rows" />`}
    <//>`;
}
