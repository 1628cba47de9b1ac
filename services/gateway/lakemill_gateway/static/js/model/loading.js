import { queryOf } from "../address.js";
import { projectPath } from "../api.js";
import { useLoad } from "../loading.js";
import { Loaded } from "../parts/states.js";
import { html } from "../view.js";

/** Shows `children(model, response)` for the drawer's model. `asking` adds to the request. */
export function WithModel({ project, version, node, asking, children }) {
  const detail = useLoad(projectPath(project.slug) + queryOf({ version, model: node.id, ...asking }));
  return html`<${Loaded} from=${detail}>${(response) => children(response.models[0], response)}<//>`;
}
