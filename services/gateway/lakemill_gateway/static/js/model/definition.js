// The panels that show how a model is defined.
import { queryOf, runLink } from "../address.js";
import { projectPath } from "../api.js";
import { dotted, tableName } from "../format.js";
import { useLoad } from "../loading.js";
import { Facts, Fold, Section, Table, When } from "../parts/basics.js";
import { Code } from "../parts/code.js";
import { Empty, Loaded } from "../parts/states.js";
import { TestResult } from "../run/outcome.js";
import { CompiledStep } from "../run/sql.js";
import { html } from "../view.js";
import { WithModel } from "./loading.js";

const MOST_SEED_LINES = 100;

const textOf = (base64) => new TextDecoder().decode(Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0)));

export const Sql = (props) => html`
  <${WithModel} ...${props} asking=${{ view: "full" }}>
    ${({ step }, { files }) => html`
      ${files.map(
        ({ path, content }) => html`
        <${Section} title=${step.seed ? `${path}, up to line ${MOST_SEED_LINES}` : path}>
          <${Code} plain=${step.seed} text=${textOf(content)
            .split("\n", step.seed && MOST_SEED_LINES)
            .join("\n")} />
        <//>`,
      )}
      ${step.sql && html`<${CompiledStep} step=${step} />`}`}
  <//>`;

/** The tests that the model declares, each with its latest verdict. */
export function Tests({ project, version, node, revision }) {
  const listing = useLoad(`${projectPath(project.id)}/statuses${queryOf({ version, model: node.id })}`, { revision });
  const show = ({ name, verdict, test, result, time, run_id }) => html`
    <${TestResult} test=${result ?? { name, verdict }} when=${run_id && html`<a href=${runLink(run_id)}><${When} time=${time} /></a>`}>
      <${Fold} summary=${dotted(test.kind, test.columns.join(", "), `severity ${test.severity}`)}>
        <${Code} text=${test.deferred?.cause ? `-- Each run renders this test, because it ${test.deferred.cause}.` : test.sql} />
      <//>
    <//>`;
  return html`
    <${Loaded} from=${listing}>
      ${({ statuses: [{ tests }] }) =>
        tests.length
          ? tests.map(show)
          : html`<${Empty} title="No tests">Add one in its header: <code>tests: {id: [unique]}</code><//>`}
    <//>`;
}

export function Contract({ project, version, node }) {
  const listing = useLoad(`${projectPath(project.id)}/contracts${queryOf({ version, model: node.id })}`);
  const show = ({ table, layer, owner, enforced, yaml }) => html`
    <${Facts} facts=${[
      ["Table", tableName(table)],
      ["Layer", layer],
      ["Owner", owner],
      ["Enforced", enforced ? "yes" : "no"],
    ]} />
    <${Code} plain text=${yaml} />`;
  return html`
    <${Loaded} from=${listing}>
      ${({ contracts }) => (contracts.length ? contracts.map(show) : html`<${Empty} title="No contract">It makes no table.<//>`)}
    <//>`;
}

export const SourceRefs = ({ refs }) => html`
  <${Table} headings=${["As written", "Resolved", "Kind"]}>
    ${refs.map(
      (ref) => html`
      <tr><td>${ref.raw}</td><td>${ref.table && tableName(ref.table)}</td><td class="whole">${ref.internal ? "model" : ref.kind}</td></tr>`,
    )}
  <//>`;

export const Ast = (props) => html`
  <${WithModel} ...${props}>
    ${({ ast }) =>
      !ast?.parser
        ? html`<${Empty} title="No AST">It is not written in SQL.<//>`
        : html`
      <${Facts} facts=${[
        ["Parser", `${ast.parser} ${ast.parser_version}`],
        ["Dialect", ast.dialect],
        ["Status", ast.status],
        ["Statements", ast.statement_count],
        ["CTEs", ast.ctes.join(", ")],
        ["Fallback", ast.fallback_mode],
        ["Error", ast.error],
      ]} />
      ${ast.tables.length > 0 && html`<${Section} title="Tables"><${SourceRefs} refs=${ast.tables} /><//>`}
      <${Fold} summary="Full AST"><${FullAst} ...${props} /><//>`}
  <//>`;

/** Keeps the digits of numbers: as a JavaScript number, 9007199254740993 would end in 2. */
const parseExactly = (text) =>
  JSON.parse(text, (_key, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : value));

const FullAst = (props) => html`
  <${WithModel} ...${props} asking=${{ include_ast: true }}>
    ${({ ast }) => html`<${Code} plain text=${ast.json ? JSON.stringify(parseExactly(ast.json), null, 2) : "DuckDB gives none."} />`}
  <//>`;
