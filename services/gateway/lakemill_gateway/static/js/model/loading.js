import { queryOf } from "../address.js";
import { projectPath, request } from "../api.js";
import { useLoad } from "../loading.js";
import { partsOf } from "../parts/rows.js";
import { Loaded } from "../parts/states.js";
import { html } from "../view.js";

/** Shows `children(model, response)` for the drawer's model. `asking` adds to the request. */
export function WithModel({ project, version, node, revision, asking, children }) {
  const detail = useLoad(projectPath(project.id) + queryOf({ version, model: node.id, ...asking }), { revision });
  return html`<${Loaded} from=${detail}>${(response) => children(response.models[0], response)}<//>`;
}

export const quoted = ({ schema, name }) => [schema, name].map((part) => `"${part.replaceAll('"', '""')}"`).join(".");

/** For `useLoad`: gives the rows of a query, each as the text of a JSON object, and the time. */
export async function loadRows(sql, signal) {
  const response = await request("POST", "/query", { body: { sql }, signal });
  return { rows: partsOf(await response.text()), time: new Date().toISOString() };
}

/** Whether a load failed only because the model has not been built. */
export const isUnbuilt = ({ error }, result) => error?.reason === "BAD_QUERY" && result?.status.is_built === false;
