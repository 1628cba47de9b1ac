import { setToken } from "./api.js";
import { html } from "./view.js";

export function SignIn({ refusal }) {
  const submit = (event) => {
    event.preventDefault();
    setToken(event.target.elements.token.value.trim());
    location.reload();
  };
  return html`
    <form class="card sign-in stack" onSubmit=${submit}>
      <img src="/static/icon.svg" alt="" />
      <h1>Sign in to Lakemill</h1>
      ${refusal && html`<p class="message failed" role="alert">${refusal.message}</p>`}
      <label>Token<input name="token" type="password" autocomplete="current-password" required autofocus /></label>
      <button class="primary">Sign in</button>
      <p class="muted">
        On your own machine, open the address that <code>lakemill ui</code> printed. In a deployment, an admin makes
        tokens with <code>lakemill token create</code>.
      </p>
    </form>`;
}
