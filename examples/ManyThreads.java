import java.nio.charset.StandardCharsets;
import java.security.KeyStore;
import java.security.PrivateKey;
import java.security.Provider;
import java.security.Security;
import java.security.Signature;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/**
 * Signs a thousand messages through SunPKCS11, and prints each signature with its message. A call blocks, so
 * it takes many more threads than cores to fill a GPU. Java lists only keys that have a certificate.
 *
 *     GPUHSM_PIN=PIN java ManyThreads.java /usr/local/lib/libgpuhsm.so ALIAS
 */
public final class ManyThreads
{
    private static final int COUNT = 1000;
    private static final int THREADS = 256;

    private static String sign(Provider token, PrivateKey key, String message) throws Exception
    {
        Signature signer = Signature.getInstance("SHA256withRSA", token);
        signer.initSign(key);
        signer.update(message.getBytes(StandardCharsets.UTF_8));
        return HexFormat.of().withUpperCase().formatHex(signer.sign()) + " " + message;
    }

    public static void main(String[] arguments) throws Exception
    {
        String config = "--name = gpuhsm\nslot = 0\nlibrary = \"" + arguments[0] + "\"";
        Provider token = Security.getProvider("SunPKCS11").configure(config);
        KeyStore store = KeyStore.getInstance("PKCS11", token);
        store.load(null, System.getenv("GPUHSM_PIN").toCharArray());
        PrivateKey key = (PrivateKey)store.getKey(arguments[1], null);

        ExecutorService pool = Executors.newFixedThreadPool(THREADS);
        List<Future<String>> lines = new ArrayList<>();
        for (int i = 0; i < COUNT; i++) {
            String message = "message " + i;
            lines.add(pool.submit(() -> sign(token, key, message)));
        }
        pool.shutdown();
        for (Future<String> line : lines)
            System.out.println(line.get());
    }
}
