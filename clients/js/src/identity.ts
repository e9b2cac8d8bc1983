/**
 * Equal for two tokens only if they stand for the same user, tenant and grants: a JWT's claims,
 * less those that differ each time it is issued. Any other token equals itself alone.
 * Tabs without a token are alike, since they all send the same cookies.
 */
export function identity(token = ""): string {
  try {
    const payload = (token.split(".")[1] ?? "").replace(/-/g, "+").replace(/_/g, "/");
    const { exp, iat, nbf, jti, ...claims } = JSON.parse(atob(payload));
    return claims.sub ? JSON.stringify(claims) : token;
  } catch {
    return token;
  }
}
